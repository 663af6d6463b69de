"""Training a shrunken model to answer as the original does."""
