"""Reads from a log why its job failed, by the patterns in log_signatures.json."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import bad_input
from ci_gen.base.yamlfile import position_of
from ci_gen.reports.escaping import one_line, shortened
from ci_gen.results.result import Cause

Patterns = Sequence[re.Pattern[bytes]]


_BLOCK = 256 * 1024
_SOURCE_LINE = re.compile(rb"(^|\s)\s(raise|except|assert) ")  # of a traceback, before the error itself
_PROGRESS = re.compile(rb"\b(?:[Ss]tep|[Ii]ter(?:ation)?|[Ee]poch|[Bb]atch)\W{1,12}\d[\d.]*|\| \d+/\d+ \[")
_STEPS_SURVIVED = 3  # an error after which training reported this many steps did not end it
_FAILED_IMPORT = re.compile(r"\b(Import|ModuleNotFound)Error\b")
_SMALL_SHARED_MEMORY = "(give the job a larger /dev/shm)"


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    line: str

    @property
    def is_hang(self) -> bool:
        """Whether the job waited in vain for another rank, for which the code may be to blame."""
        return (
            self.cause.is_cluster_fault and _first_line(self.line.encode(), _shipped()["hangs"]) is not None
        )


class Signatures:
    def __init__(self, extra_faults: Sequence[str]) -> None:
        self._extra = [_compile(pattern) for pattern in extra_faults]

    def diagnose(
        self, log: Path, size: int | None = None, give_up: Callable[[], bool] = bool
    ) -> Diagnosis | None:
        """Return the first error after which training did not go on.

        Some lines rule out a fault of the cluster wherever they stand.
        """
        own = _shipped()
        first = survived = last_resort = None
        steps: set[bytes] = set()  # the lines of progress since that error
        for block in _blocks(log, size):
            if give_up():
                return None
            if found := _first_line(block, own["never_a_fault"]):
                return Diagnosis(Cause.APPLICATION_ERROR, _shown(found[1]))
            # PyTorch names this only after NCCL's "system error", which by itself reads as a fault.
            if found := _first_line(block, own["small_shared_memory"]):
                return Diagnosis(Cause.APPLICATION_ERROR, f"{_shown(found[1])} {_SMALL_SHARED_MEMORY}")
            rest = block
            while rest:
                if first is None:
                    first, rest = self._first_error(rest)
                    steps.clear()
                rest = _after_progress(rest, steps)
                if first and len(steps) >= _STEPS_SURVIVED:
                    first, survived = None, first
            # TensorFlow logs a missing GPU and goes on, also where it only loads data.
            if not last_resort and (found := _first_line(block, own["faults_if_alone"])):
                last_resort = Diagnosis(Cause.FAULT_SIGNATURE, _shown(found[1]))
        # Buffered output can put the last steps after the error. A failed import comes before any step.
        if survived and _FAILED_IMPORT.search(survived.line):
            survived = None
        return first or last_resort or survived

    def find(self, log: Path, patterns: Sequence[str]) -> str | None:
        """Return the log's first line that one of the patterns matches."""
        compiled = [_compile(pattern) for pattern in patterns]
        lines = (_first_line(block, compiled) for block in _blocks(log, None))
        return next((_shown(found[1]) for found in lines if found), None)

    def _first_error(self, block: bytes) -> tuple[Diagnosis | None, bytes]:
        """Return the block's first error, and what follows it."""
        own = _shipped()
        # On one line, the kind that stands first here wins: a fault is often worded as an exception.
        kinds = (
            (Cause.OUT_OF_MEMORY, _first_line(block, own["out_of_memory"])),
            (Cause.FAULT_SIGNATURE, _first_line(block, own["faults"], unless=own["faults_if_alone"])),
            (Cause.FAULT_SIGNATURE, _first_line(block, self._extra)),
            # An echo is what a rank says when another has died, so it tells nothing about the cause.
            (Cause.APPLICATION_ERROR, _first_line(block, own["application_errors"], unless=own["echoes"])),
        )
        found = [(cause, *line) for cause, line in kinds if line]
        if not found:
            return None, b""
        cause, start, line = min(found, key=lambda item: item[1])
        return Diagnosis(cause, _shown(line)), block[start + len(line) :]


def _after_progress(text: bytes, steps: set[bytes]) -> bytes:
    """Add the text's last reports of a training step to `steps`.

    If they now show that training went on, return the text after them. Otherwise return nothing.
    """
    reports = list(_PROGRESS.finditer(text))
    steps.update(report[0] for report in reports[-50:])
    if len(steps) < _STEPS_SURVIVED:
        return b""
    # Other ranks may report a step or two after one has failed.
    return text[reports[-min(len(reports), _STEPS_SURVIVED)].end() :] if reports else b""


def _first_line(block: bytes, patterns: Patterns, unless: Patterns = ()) -> tuple[int, bytes] | None:
    """Its offset and text. One search a pattern is many times faster than one search for them all."""
    found = []
    for pattern in patterns:
        for match in pattern.finditer(block):
            start, end = block.rfind(b"\n", 0, match.start()) + 1, block.find(b"\n", match.start())
            line = block[start:end] if end >= 0 else block[start:]
            if not any(other.search(line) for other in (_SOURCE_LINE, *unless)):
                found.append((start, line))
                break
    return min(found, default=None)


def _blocks(log: Path, size: int | None) -> Iterator[bytes]:
    if not log.is_file():
        return
    with log.open("rb") as file:
        left = log.stat().st_size if size is None else size
        while left > 0 and (block := file.read(_BLOCK) + file.readline(_BLOCK)):
            yield block[:left]
            left -= len(block)


def _shown(line: bytes) -> str:
    return shortened(" ".join(one_line(line.decode(errors="replace")).split()), 300)


@functools.cache
def _shipped() -> dict[str, Patterns]:
    data = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    return {kind: [_compile(pattern) for pattern in patterns] for kind, patterns in data.items()}


def _compile(pattern: str) -> re.Pattern[bytes]:
    try:
        compiled = re.compile(pattern.encode(), re.MULTILINE)
    except re.error as error:
        message = f"the fault signature '{pattern}' is not a regular expression: {error}"
        raise bad_input(message, "Put a backslash before ( ) [ ] * + and ?.", position_of(pattern)) from None
    if compiled.search(b""):
        message = f"the fault signature '{pattern}' matches every log"
        raise bad_input(message, "Make it name the fault's own words.", position_of(pattern))
    return compiled
