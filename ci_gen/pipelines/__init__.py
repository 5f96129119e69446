"""Turns a selection of jobs into a GitLab child pipeline or a GitHub Actions matrix."""
