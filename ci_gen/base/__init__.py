"""Plumbing that any program needs."""
