"""Turns a PyTorch reference into a formula. Its modules import PyTorch."""
