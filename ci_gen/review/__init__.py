"""Keeps a project in order: lint, golden refreshes, diffs against git, scaffolding."""
