"""Triton kernels for NVIDIA GPUs. Ask `coverage` before importing a module that needs Triton."""
