"""Checks the arguments of the API's functions, so that a caller's mistake is an InputError."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ci_gen.base.errors import bad_input


def as_path(value: object, argument: str) -> Path:
    """Return an argument as a path. It need not exist, but must be one that could."""
    if not isinstance(value, (str, os.PathLike)):
        message = f"'{argument}' cannot be a {type(value).__name__}"
        raise bad_input(message, "Give a path. Values that are at hand go in a dict, as in {'loss': [3, 2]}.")
    try:
        os.stat(value)
    except (FileNotFoundError, NotADirectoryError):
        pass  # Whoever reads it says so, with its name.
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise bad_input(f"'{argument}' is no usable path: {reason}", "Name a file or a folder.") from None
    return Path(value)


def as_names(value: object, argument: str) -> list[str]:
    """Return an argument that is a name, or several, as a list."""
    if isinstance(value, str):
        return [value]
    given = value if isinstance(value, Iterable) else [value]
    names = []
    for name in given:
        if not isinstance(name, str):
            raise bad_input(f"'{argument}' has {name!r} in place of a name", "Give each name as text.")
        names.append(name)
    return names
