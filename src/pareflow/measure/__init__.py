"""Time, accuracy, the host they were measured on, and how far to trust them."""
