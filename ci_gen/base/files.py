"""Reads text in whatever Unicode encoding it was saved, and writes files atomically."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, bad_input


def read_text(path: Path, max_bytes: int = limits.JSON_BYTES) -> str:
    """Return a file's text with Unix line ends. Raise InputError if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            # Asking for no more than the file holds keeps the buffer small. A pipe reports a size of 0.
            size = os.fstat(file.fileno()).st_size or max_bytes
            data = file.read(min(size, max_bytes) + 1)
    except OSError as error:
        raise file_error("read", path, error) from None
    if len(data) > max_bytes:
        raise bad_input(
            f"the file is larger than the limit of {max_bytes // limits.MIB} MiB",
            "Check that it is the file you meant, or split it.",
            Position.of(path),
        )
    return decode(data, path)


def decode(data: bytes, path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32 to text with Unix line ends. `path` is only named in an error."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        bad_byte = error.object[error.start]
        line = data.count(b"\n", 0, error.start) + 1
        encoding_name = encoding.removesuffix("-sig").upper()
        message = f"byte 0x{bad_byte:02x} is not valid {encoding_name}"
        raise bad_input(message, "Save the file as UTF-8.", Position.of(path, line)) from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, creating its folder and keeping its permissions."""
    if isinstance(content, str):
        content = content.encode(errors="replace")
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    except OSError as error:
        raise file_error("write", path, error) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def file_error(verb: str, path: Path, error: OSError) -> InputError:
    """Return the error to show when a file operation failed. `verb` names it, such as "read"."""
    hint = "Check the folder's free space and permissions."
    if verb == "read":
        hint = "Check the path."
    return bad_input(f"cannot {verb} it: {error.strerror or error}", hint, Position.of(path))
