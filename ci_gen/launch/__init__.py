"""Prepares jobs, runs one or many, and builds their results."""
