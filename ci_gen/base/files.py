"""Reading text however it was saved, and writing it whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, bad_input


def read_text(path: Path, max_bytes: int = limits.JSON_BYTES) -> str:
    """A file's text with Unix line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(min(max_bytes, os.fstat(file.fileno()).st_size or max_bytes) + 1)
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
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise bad_input(
            f"byte 0x{error.object[error.start]:02x} is not valid {encoding.removesuffix('-sig').upper()}",
            "Save the file as UTF-8.",
            Position.of(path, data.count(b"\n", 0, error.start) + 1),
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replaces the file in one step, creating its folder and keeping its permissions."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            file.write(data)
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
    hint = "Check the path." if verb == "read" else "Check the folder's free space and permissions."
    return bad_input(f"cannot {verb} it: {error.strerror or error}", hint, Position.of(path))
