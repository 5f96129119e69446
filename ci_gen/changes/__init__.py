"""Compares a project with an earlier revision: which jobs a change affects, and whether it checks less."""
