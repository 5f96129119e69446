"""Reads the files that an attempt left, and decides its cause and its verdicts."""
