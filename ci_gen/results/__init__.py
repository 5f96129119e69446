"""The names and format of the results folder."""
