"""One interface for running a model, and a module per runtime behind it."""
