"""CUDA devices, buffers and graphs. Nothing here knows what work the GPU does."""
