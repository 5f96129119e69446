"""Limits on input, set well above real use, so that a mistake is refused before it fills the memory."""

MIB = 1024 * 1024

YAML_BYTES = 4 * MIB
JSON_BYTES = 64 * MIB
NESTING = 64  # levels of lists and maps
YAML_VALUES = 300_000  # in one file, with aliases expanded
PROBLEMS = 100  # reported for one file
