"""Reads the metrics that a run logged, from files in many formats, into series of values."""
