"""A plan to CI text. Pure."""
