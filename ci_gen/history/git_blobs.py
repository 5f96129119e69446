"""Reads many files from git with one process, through `git cat-file --batch`."""

from __future__ import annotations

from collections.abc import Iterator

# The arguments of git. It takes one object's name on each line of its input.
READ_BLOBS = ("cat-file", "--batch=%(objectsize)")
BLOBS_PER_CALL = 100  # bounds the size of one reply


def split_blobs(output: bytes, count: int) -> Iterator[bytes | None]:
    """Yield the content of each of `count` objects in the output of READ_BLOBS, or None if git lacks it.

    Each object is a line with its size, then its content and a newline. A missing one is a line of text.
    """
    position = 0
    for _ in range(count):
        header_end = output.index(b"\n", position)
        size = output[position:header_end]
        position = header_end + 1
        if not size.isdigit():
            yield None
            continue
        content_end = position + int(size)
        yield output[position:content_end]
        position = content_end + 1
