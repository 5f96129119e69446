"""Runs jobs to their verdicts, reporting progress by callback."""
