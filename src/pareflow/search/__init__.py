"""Finding the fastest version of a model within a loss, without the evaluation photographs."""
