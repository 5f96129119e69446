"""A metric's values in the order logged, each with the rank, epoch and other context from its row."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ci_gen.base.errors import InputError, Position, Problem

# The name of a tag that no field gives. Its value is what `phase_in` finds in the words of a log line.
PHASE_OF_LINE = "(line)"

# What a field says about its row. A "part" is a part of the work, such as a phase or a fold.
FieldRole = Literal["rank", "device", "epoch", "launch", "part", "size", "clock"]

_FIELD_NAMES_BY_ROLE: dict[FieldRole, re.Pattern[str]] = {
    "rank": re.compile(r"((global|local|node|dp|ddp)_?)?rank|process_index|host(name)?|node(_?name)?"),
    "device": re.compile(r"(device|gpu|worker)(_?id)?"),
    "epoch": re.compile(r"(current_|train/)?epoch"),
    "launch": re.compile(r"run_id|attempt|restart(_count|s)?"),
    "part": re.compile(r"stage|phase|fold|seed|trial|split|task|layer|dataloader_idx"),
    "size": re.compile(
        r"(.*[_.-])?(size|len|length|bs|batch|concurrency|threads|gpus|nodes|tp|pp|dp|[mnk]|shape|dim|qps)"
    ),
}
_CLOCK_WORD = re.compile(r"time|date|stamp|elapsed|remaining|created|^ts$|^eta$|_at$|unit$")
_PHASE_WORD = re.compile(
    r"(?i)(?<![a-z])(train(?:ing)?|eval(?:uation|uating)?|val(?:id|idation|idating)?|test(?:ing)?|sanity)(?![a-z])"
)


class Ambiguous(InputError):
    """It is unclear which values belong together. The hint names the setting that would settle it."""

    def __init__(self, message: str, hint: str, where: str | None = None) -> None:
        position = None
        if where:
            position = Position(where)
        super().__init__(Problem(message, hint, position))


class RowContext(NamedTuple):
    """What distinguishes a value from others at the same step."""

    rank: tuple[str, ...] = ()
    epoch: int | None = None
    launch: tuple[str, ...] = ()  # changes when the trainer starts again
    tags: tuple[tuple[str, str], ...] = ()  # (field, value) pairs that may say what was measured


NO_CONTEXT = RowContext()


@dataclass
class Logged:
    """One metric's values in the order logged, as parallel lists.

    `contexts` and `units` may be shorter than the others, since most values have neither.
    """

    keys: list[Any] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    contexts: list[RowContext] = field(default_factory=list)
    units: list[str | None] = field(default_factory=list)

    def append(
        self, key: Any, value: float, context: RowContext = NO_CONTEXT, unit: str | None = None
    ) -> None:
        """Add one value."""
        if context is not NO_CONTEXT:
            self.all_contexts().append(context)
        if unit:
            self.all_units().append(unit)
        self.keys.append(key)
        self.values.append(value)

    def extend(self, keys: list[Any], values: list[float], contexts: list[RowContext]) -> None:
        """Add many values. `contexts` is empty, or has one item for each value."""
        if contexts:
            self.all_contexts().extend(contexts)
        self.keys += keys
        self.values += values

    def all_contexts(self) -> list[RowContext]:
        """Pad `contexts` to one item for each value, and return it."""
        self.contexts += [NO_CONTEXT] * (len(self.values) - len(self.contexts))
        return self.contexts

    def all_units(self) -> list[str | None]:
        """Pad `units` to one item for each value, and return it."""
        self.units += [None] * (len(self.values) - len(self.units))
        return self.units

    def by_rank(self) -> list[Logged]:
        """Split the values by the rank that logged them. Those that name no rank stay together.

        Units are not carried over, so convert the values to one unit first.
        """
        if not any(context.rank for context in self.contexts):
            return [self]
        ranks: dict[tuple[str, ...], Logged] = {}
        for key, value, context in zip(self.keys, self.values, self.all_contexts(), strict=True):
            if context.rank not in ranks:
                ranks[context.rank] = Logged()
            ranks[context.rank].append(key, value, context)
        return list(ranks.values())


def context_of(row: Mapping[str, Any], *, has_step: bool) -> RowContext:
    """Return the context that the fields of a row give to its values."""
    rank = []
    epoch = None
    launch = []
    tags = []
    for name, cell in row.items():
        role = role_of(name)
        if cell is None or role == "clock":
            continue
        if role == "rank":
            rank.append(str(cell))
        elif role == "device":
            # cuda:0 and cuda:1 are ranks, but cpu and cuda are two benchmarks.
            device_number = re.sub(r"\D", "", str(cell))
            device_type = re.sub(r"[\W\d_]+$", "", str(cell))
            rank.append(device_number)
            tags.append((name, device_type))
        elif role == "launch":
            launch.append(str(cell))
        elif role == "epoch" and _is_number(cell):
            epoch = _as_integer(float(cell))
        elif role == "part" or (role == "size" and not has_step) or _is_text(cell):
            tags.append((name, str(cell)))

    context = RowContext(tuple(rank), epoch, tuple(launch), tuple(tags))
    if context == NO_CONTEXT:
        return NO_CONTEXT
    return _interned(context)


def describes_row(name: str, cell: str | None) -> bool:
    """Return whether a cell is a text, or a number that is known not to be a measurement."""
    if cell is None:
        return False
    return not _is_number(cell) or role_of(name) not in (None, "clock")


@functools.lru_cache(maxsize=4096)
def role_of(field_name: str) -> FieldRole | None:
    """Return what a field of this name says about its row, if that is known."""
    last_part = field_name.lower().rpartition(".")[2]
    for role, pattern in _FIELD_NAMES_BY_ROLE.items():
        if pattern.fullmatch(last_part):
            return role
    if _CLOCK_WORD.search(last_part):
        return "clock"
    return None


def phase_in(text: str) -> str:
    """Return the words of a line or a file name that mark an evaluation, or "train" if there are none."""
    words = {word.lower() for word in _PHASE_WORD.findall(text)}
    evaluation_words = words - {"train", "training"}
    if not evaluation_words:
        return "train"
    return " ".join(sorted(evaluation_words))


def differing_tags(contexts: Iterable[RowContext]) -> dict[str, list[str]]:
    """Return each tag that the contexts disagree on, with its values in the order seen.

    A context that lacks a tag counts as having the empty text.
    """
    rows = [dict(context.tags) for context in dict.fromkeys(contexts)]
    all_tags: dict[str, str] = {}
    for row in rows:
        all_tags.update(row)

    differing = {}
    for tag in all_tags:
        distinct_values = dict.fromkeys(row.get(tag, "") for row in rows)
        if len(distinct_values) > 1:
            differing[tag] = list(distinct_values)
    return differing


@functools.lru_cache(maxsize=1024)
def _interned(context: RowContext) -> RowContext:
    """Return the same object for equal contexts, which saves memory in a log of a million rows."""
    return context


def _as_integer(number: float) -> int | None:
    if number.is_integer():
        return int(number)
    return None


def _is_text(cell: Any) -> bool:
    """Return whether a cell is a boolean, or a string that is not a number."""
    if isinstance(cell, str):
        return not _is_number(cell)
    return isinstance(cell, bool)


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError, OverflowError):
        return False
    return True
