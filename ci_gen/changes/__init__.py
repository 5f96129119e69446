"""What changed since a git revision."""
