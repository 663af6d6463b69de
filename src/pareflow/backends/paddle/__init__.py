"""PaddlePaddle, in an environment and a process of its own: it needs an older NumPy than ours."""
