"""Talks to the forges, GitLab and GitHub: posts comments and downloads the artifacts of CI runs."""
