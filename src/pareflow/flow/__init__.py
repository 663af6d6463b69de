"""The graph of steps, and what makes a step fresh. Knows nothing about models."""
