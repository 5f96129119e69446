"""Runs jobs as processes on this machine, with or without a container."""
