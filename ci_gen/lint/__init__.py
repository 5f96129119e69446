"""The checks of `ci-gen lint`."""
