"""Runs one script on a cluster, whatever its scheduler.

Start at attempts.py, which submits, watches (watch.py) and collects (collect.py) each attempt.
session.py prepares the job's folder and code before the first attempt, and cleans up after the last.
A launcher is the ci-gen process that does this.
"""
