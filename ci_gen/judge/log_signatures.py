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
from ci_gen.judge.logs import as_message
from ci_gen.results.result import Cause

Patterns = Sequence[re.Pattern[bytes]]
PatternGroups = dict[str, Patterns]  # by the names in log_signatures.json

_BLOCK_BYTES = 256 * 1024
_SOURCE_LINE = re.compile(rb"(^|\s)\s(raise|except|assert) ")  # of a traceback, before the error itself
_PROGRESS = re.compile(rb"\b(?:[Ss]tep|[Ii]ter(?:ation)?|[Ee]poch|[Bb]atch)\W{1,12}\d[\d.]*|\| \d+/\d+ \[")
_STEPS_SURVIVED = 3  # an error after which training reported this many steps did not end it
# The words that a pattern starts with, up to a digit, a special character or an optional letter.
_OPENING_WORDS = re.compile(rb"(?:[A-Za-z _:/'-](?![?*{]))*")
_FAILED_IMPORT = re.compile(r"\b(Import|ModuleNotFound)Error\b")


@dataclass(frozen=True)
class Diagnosis:
    """A line of a log that matches a signature, and the cause that it points to."""

    cause: Cause
    line: str

    @property
    def is_hang(self) -> bool:
        """Whether the job waited in vain for another rank, for which the code may be to blame."""
        if not self.cause.is_cluster_fault:
            return False
        return _first_match(self.line.encode(), _built_in_patterns()["hangs"]) is not None


@dataclass(frozen=True)
class _MatchedLine:
    """A line in a block of a log."""

    start: int  # its offset in the block
    content: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.content)

    @property
    def message(self) -> str:
        return as_message(self.content.decode(errors="replace"))


class Signatures:
    """The built-in patterns of errors in logs, and a cluster's own patterns of faults."""

    def __init__(self, extra_faults: Sequence[str]) -> None:
        self._extra_faults = [_compile(pattern) for pattern in extra_faults]

    def diagnose(
        self, log: Path, size: int | None = None, give_up: Callable[[], bool] = lambda: False
    ) -> Diagnosis | None:
        """Return the first error in the log after which training did not go on.

        Only the first `size` bytes are read. The search ends with None as soon as `give_up` returns true.
        """
        fatal_error = None
        survived_error = None
        fallback_error = None
        steps_since_error: set[bytes] = set()
        for block in _read_blocks(log, size):
            if give_up():
                return None
            patterns = _patterns_that_may_match(block)
            overriding_error = _find_overriding_error(block, patterns)
            if overriding_error:
                return overriding_error

            rest = block
            while rest:
                if fatal_error is None:
                    fatal_error, rest = self._first_error(rest, patterns)
                    steps_since_error.clear()
                rest = _skip_progress(rest, steps_since_error)
                if fatal_error and len(steps_since_error) >= _STEPS_SURVIVED:
                    survived_error = fatal_error
                    fatal_error = None

            # TensorFlow logs a missing GPU and goes on, also where it only loads data.
            if fallback_error is None:
                line = _first_match(block, patterns["faults_if_alone"])
                if line:
                    fallback_error = Diagnosis(Cause.FAULT_SIGNATURE, line.message)

        # Buffered output can put the last steps after the error, so a survived error is a last resort.
        # That cannot apply to a failed import, which comes before any step.
        if survived_error and _FAILED_IMPORT.search(survived_error.line):
            survived_error = None
        return fatal_error or fallback_error or survived_error

    def find(self, log: Path, patterns: Sequence[str]) -> str | None:
        """Return the log's first line that one of the patterns matches."""
        compiled = [_compile(pattern) for pattern in patterns]
        for block in _read_blocks(log, None):
            line = _first_match(block, compiled)
            if line:
                return line.message
        return None

    def _first_error(self, block: bytes, patterns: PatternGroups) -> tuple[Diagnosis | None, bytes]:
        """Return the block's first error and the text after it, or None and no text."""
        # On one line, the cause that stands first here wins: a fault is often worded as an exception.
        candidates = (
            (Cause.OUT_OF_MEMORY, _first_match(block, patterns["out_of_memory"])),
            (Cause.FAULT_SIGNATURE, _first_match(block, patterns["faults"], patterns["faults_if_alone"])),
            (Cause.FAULT_SIGNATURE, _first_match(block, self._extra_faults)),
            # An echo is what a rank says when another has died, so it tells nothing about the cause.
            (
                Cause.APPLICATION_ERROR,
                _first_match(block, patterns["application_errors"], patterns["echoes"]),
            ),
        )
        errors = [(cause, line) for cause, line in candidates if line]
        if not errors:
            return None, b""
        cause, first_line = min(errors, key=lambda error: error[1].start)
        return Diagnosis(cause, first_line.message), block[first_line.end :]


def _patterns_that_may_match(block: bytes) -> PatternGroups:
    """Return the built-in patterns whose opening words occur in the block.

    A training log repeats a few lines with other numbers. Without its digits and repeated lines, a
    block is so short that looking for the words costs far less than running every pattern.
    """
    without_digits = block.translate(None, delete=b"0123456789")
    distinct_lines = b"\n".join(set(without_digits.splitlines()))
    groups: PatternGroups = {}
    for name, patterns in _built_in_patterns().items():
        groups[name] = [pattern for pattern in patterns if _opening_words(pattern) in distinct_lines]
    return groups


@functools.cache
def _opening_words(pattern: re.Pattern[bytes]) -> bytes:
    """Return the text that each match of a built-in pattern starts with.

    This relies on every `|` in log_signatures.json standing inside parentheses, which a test checks.
    """
    match = _OPENING_WORDS.match(pattern.pattern)
    return match[0] if match else b""


def _find_overriding_error(block: bytes, patterns: PatternGroups) -> Diagnosis | None:
    """Return an error that rules out a fault of the cluster, wherever in the log it stands."""
    line = _first_match(block, patterns["never_a_fault"])
    if line:
        return Diagnosis(Cause.APPLICATION_ERROR, line.message)
    # PyTorch names this only after NCCL's "system error", which by itself reads as a fault.
    line = _first_match(block, patterns["small_shared_memory"])
    if line:
        return Diagnosis(Cause.APPLICATION_ERROR, f"{line.message} (give the job a larger /dev/shm)")
    return None


def _skip_progress(text: bytes, steps: set[bytes]) -> bytes:
    """Add the text's last reports of a training step to `steps`, and return the text that is left to search.

    If the steps now show that training went on, that is the text after them. Otherwise it is nothing.
    """
    reports = list(_PROGRESS.finditer(text))
    steps.update(report[0] for report in reports[-50:])
    if not reports or len(steps) < _STEPS_SURVIVED:
        return b""
    # Other ranks may report a step or two after one has failed, so the search resumes before those.
    last_reports = reports[-_STEPS_SURVIVED:]
    return text[last_reports[0].end() :]


def _first_match(block: bytes, patterns: Patterns, excluded: Patterns = ()) -> _MatchedLine | None:
    """Return the first line that matches a pattern, and is neither `excluded` nor source in a traceback."""
    first = None
    # One search for each pattern is many times faster than one search for them all.
    for pattern in patterns:
        for match in pattern.finditer(block):
            start = block.rfind(b"\n", 0, match.start()) + 1
            end = block.find(b"\n", match.start())
            if end == -1:
                end = len(block)
            content = block[start:end]
            if any(exclusion.search(content) for exclusion in (_SOURCE_LINE, *excluded)):
                continue
            if first is None or start < first.start:
                first = _MatchedLine(start, content)
            break
    return first


def _read_blocks(log: Path, size: int | None) -> Iterator[bytes]:
    """Yield the log, or its first `size` bytes, in blocks that end with a line unless that is very long."""
    if not log.is_file():
        return
    with log.open("rb") as file:
        remaining = log.stat().st_size if size is None else size
        while remaining > 0:
            block = file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES)
            if not block:
                return
            yield block[:remaining]
            remaining -= len(block)


@functools.cache
def _built_in_patterns() -> PatternGroups:
    """Return the compiled patterns of log_signatures.json, by the name of their group."""
    data = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    groups: PatternGroups = {}
    for name, patterns in data.items():
        groups[name] = [_compile(pattern) for pattern in patterns]
    return groups


def _compile(pattern: str) -> re.Pattern[bytes]:
    """Compile a signature, or raise InputError if it is invalid or would match every log."""
    try:
        compiled = re.compile(pattern.encode(), re.MULTILINE)
    except re.error as error:
        message = f"the fault signature '{pattern}' is not a regular expression: {error}"
        raise bad_input(message, "Put a backslash before ( ) [ ] * + and ?.", position_of(pattern)) from None
    if compiled.search(b""):
        message = f"the fault signature '{pattern}' matches every log"
        raise bad_input(message, "Make it name the fault's own words.", position_of(pattern))
    return compiled
