"""Candidates to goldens, from the results folder or from a CI run."""
