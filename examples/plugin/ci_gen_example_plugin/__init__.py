"""An example of a package that extends ci-gen. pyproject.toml declares its entry points."""
