"""JSON with errors that name the line."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

from ci_gen.base import limits
from ci_gen.base.errors import Position, bad_input


class _RepeatedKey(Exception):
    pass


def parse_json(text: str, position: Position, *, unique_keys: bool = True) -> Any:
    """`position` is where the text starts. Not looking for repeated keys is about a third faster."""
    try:
        return (_STRICT if unique_keys else _PLAIN).decode(text)
    except _RepeatedKey as error:
        raise bad_input(
            f"'{error}' is given twice in one object", "Remove one of the two.", position
        ) from None
    except json.JSONDecodeError as error:
        line = Position(position.file, max(position.line, 1) + error.lineno - 1)
        raise bad_input(*_explain(error), line) from None
    except RecursionError:
        raise bad_input(
            f"nested deeper than the limit of {limits.NESTING} levels",
            "Check that it is the right file.",
            position,
        ) from None
    except ValueError:
        raise bad_input(
            "a number has too many digits", "Check that it is the right file.", position
        ) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return result


_PLAIN = json.JSONDecoder()
_STRICT = json.JSONDecoder(object_pairs_hook=_unique)


def _explain(error: json.JSONDecodeError) -> tuple[str, str]:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 200]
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
    return (
        f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}",
        "Check its brackets, commas and quotes.",
    )
