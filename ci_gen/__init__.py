"""Regression CI for GPU training code. The modules are internal; the command line is the interface."""

__version__ = "2.0.0"
