"""A job to one bash script. Pure."""
