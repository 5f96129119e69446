"""Compares a run's metrics with a reference and gives a verdict. Golden files are read in `golden/`."""
