"""The GitLab and GitHub APIs."""
