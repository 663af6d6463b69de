"""What one training step costs, by variant, batch size and kind of convolution."""
