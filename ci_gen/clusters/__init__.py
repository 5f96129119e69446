"""Runs a job on a scheduler. `backend.py` has the interface, and each built-in scheduler has a folder."""
