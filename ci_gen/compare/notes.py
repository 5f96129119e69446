"""Notes on a metric whose figures differ from one repeat to the next."""

from __future__ import annotations

import enum


class NoteCode(enum.Enum):
    """What a note says, apart from its figures."""

    OUTLIERS_FORGIVEN = enum.auto()
    OUT_OF_BOUNDS_FORGIVEN = enum.auto()
    CLEARLY_BETTER = enum.auto()
    FEW_SAMPLES = enum.auto()
    SLOW_STEPS = enum.auto()
    SLOWEST_STEP = enum.auto()
    SKIPPED_STEPS = enum.auto()


class Note(str):
    """The text of a note, with a code by which the same note of another repeat is recognized.

    It is a string because result.json stores notes as text.
    """

    code: NoteCode

    @classmethod
    def of(cls, code: NoteCode, text: str) -> Note:
        """Return a note with this code and text."""
        note = cls(text)
        note.code = code
        return note
