"""Project files to jobs."""
