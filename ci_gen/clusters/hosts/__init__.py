"""Runs commands and handles files on the machine that has a cluster's tools: this one, or one behind SSH."""
