"""The history of earlier runs: how it is stored, and the shifts, flaky tests and bad nodes found in it."""
