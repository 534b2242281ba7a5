"""Judges results and kernels against a PyTorch reference. Its modules import PyTorch."""
