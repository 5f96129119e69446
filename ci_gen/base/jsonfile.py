"""Parses JSON, with errors that name the line and say how to fix it."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

from ci_gen.base import limits
from ci_gen.base.errors import Position, bad_input


class _RepeatedKey(Exception):
    """An object has a key twice. The argument is that key."""


def _dict_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        most_repeated, _ = counts.most_common(1)[0]
        raise _RepeatedKey(most_repeated)
    return result


_PLAIN_DECODER = json.JSONDecoder()
_STRICT_DECODER = json.JSONDecoder(object_pairs_hook=_dict_with_unique_keys)


def parse_json(text: str, position: Position, *, unique_keys: bool = True) -> Any:
    """Parse JSON text that starts at `position`, and raise InputError if it is invalid.

    Without `unique_keys`, repeated keys go unnoticed, which is about a third faster.
    """
    decoder = _STRICT_DECODER if unique_keys else _PLAIN_DECODER
    try:
        return decoder.decode(text)
    except _RepeatedKey as error:
        message = f"'{error}' is given twice in one object"
        raise bad_input(message, "Remove one of the two.", position) from None
    except json.JSONDecodeError as error:
        message, hint = _explain_syntax_error(error)
        line = max(position.line, 1) + error.lineno - 1
        raise bad_input(message, hint, Position(position.file, line)) from None
    except RecursionError:
        message = f"nested deeper than the limit of {limits.NESTING} levels"
        raise bad_input(message, "Check that it is the right file.", position) from None
    except ValueError:
        message = "a number has too many digits"
        raise bad_input(message, "Check that it is the right file.", position) from None


def _explain_syntax_error(error: json.JSONDecodeError) -> tuple[str, str]:
    """Return a message and a hint, which name the mistake if it is a common one."""
    before = error.doc[: error.pos].rstrip()
    rest = error.doc[error.pos : error.pos + 200]
    if rest.startswith("<<<<<<<"):
        return "the file has an unresolved merge conflict", "Keep one side of it."
    if error.doc.startswith("version https://git-lfs"):
        return "this is a Git LFS pointer, not the file itself", "Run 'git lfs pull'."
    if not rest.strip():
        return "the JSON ends too early", "The file was cut off; write it again."
    if rest.startswith(("//", "/*", "#")):
        return "JSON allows no comments", "Remove the comment."
    if re.match(r",\s*[]}]", before[-1:] + rest) or "trailing comma" in error.msg:
        return "JSON allows no comma before a closing bracket", "Remove the comma."
    if rest.startswith(("'", "\u201c", "\u2018")):
        return "JSON needs straight double quotes", "Replace the quotes."
    message = f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
    return message, "Check its brackets, commas and quotes."
