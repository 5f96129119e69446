"""A metric's values as they were logged, each with what its row says about it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ci_gen.base.errors import InputError, Position, Problem

PHASE_OF_LINE = "(line)"  # stands for a field, where a log's own words say that a line is no training step

_RANK = re.compile(r"((global|local|node|dp|ddp)_?)?rank|process_index|host(name)?|node(_?name)?")
_DEVICE = re.compile(r"(device|gpu|worker)(_?id)?")
_EPOCH = re.compile(r"(current_|train/)?epoch")
_LAUNCH = re.compile(r"run_id|attempt|restart(_count|s)?")
_CLOCK = re.compile(r"time|date|stamp|elapsed|remaining|created|^ts$|^eta$|_at$|unit$")
_PART = re.compile(r"stage|phase|fold|seed|trial|split|task|layer|dataloader_idx")
_SIZE = re.compile(
    r"(.*[_.-])?(size|len|length|bs|batch|concurrency|threads|gpus|nodes|tp|pp|dp|[mnk]|shape|dim|qps)"
)
_PHASE_WORD = re.compile(
    r"(?i)(?<![a-z])(train(?:ing)?|eval(?:uation|uating)?|val(?:id|idation|idating)?|test(?:ing)?|sanity)(?![a-z])"
)


class Ambiguous(InputError):
    """It is unclear which values belong together. The hint names the setting that would settle it."""

    def __init__(self, message: str, hint: str, where: str | None = None) -> None:
        super().__init__(Problem(message, hint, Position(where) if where else None))


class RowContext(NamedTuple):
    """What tells a value from others at the same step."""

    rank: tuple[str, ...] = ()
    epoch: int | None = None
    launch: tuple[str, ...] = ()  # changes when the trainer starts anew
    tags: tuple[tuple[str, str], ...] = ()  # fields that may say what was measured, such as the mode


NO_CONTEXT = RowContext()


@dataclass
class Logged:
    """Values in the order logged. The last two lists may be shorter, since most values have neither."""

    keys: list[Any] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    contexts: list[RowContext] = field(default_factory=list)
    units: list[str | None] = field(default_factory=list)

    def append(
        self, key: Any, value: float, context: RowContext = NO_CONTEXT, unit: str | None = None
    ) -> None:
        if context is not NO_CONTEXT:
            self.all_contexts().append(context)
        if unit:
            self.all_units().append(unit)
        self.keys.append(key)
        self.values.append(value)

    def all_contexts(self) -> list[RowContext]:
        self.contexts += [NO_CONTEXT] * (len(self.values) - len(self.contexts))
        return self.contexts

    def all_units(self) -> list[str | None]:
        self.units += [None] * (len(self.values) - len(self.units))
        return self.units

    def by_rank(self) -> list[Logged]:
        """Split the values by the rank that logged them. Those that name no rank stay together."""
        if not any(context.rank for context in self.contexts):
            return [self]
        parts: dict[tuple[str, ...], Logged] = {}
        for key, value, context in zip(self.keys, self.values, self.all_contexts(), strict=True):
            parts.setdefault(context.rank, Logged()).append(key, value, context)
        return list(parts.values())


def context_of(row: Mapping[str, Any], *, has_step: bool) -> RowContext:
    """Return what the fields of a row say about its values."""
    rank, launch, tags, epoch = [], [], [], None
    for name, cell in row.items():
        role = role_of(name)
        if cell is None or role == "clock":
            continue
        is_text = isinstance(cell, bool) or (isinstance(cell, str) and not _is_number(cell))
        if role == "rank":
            rank.append(str(cell))
        elif role == "device":
            # cuda:0 and cuda:1 are ranks, but cpu and cuda are two benchmarks.
            rank.append(re.sub(r"\D", "", str(cell)))
            tags.append((name, re.sub(r"[\W\d_]+$", "", str(cell))))
        elif role == "launch":
            launch.append(str(cell))
        elif role == "epoch" and _is_number(cell):
            epoch = int(float(cell)) if float(cell).is_integer() else None
        elif is_text or role == "part" or (role == "size" and not has_step):
            tags.append((name, str(cell)))
    context = RowContext(tuple(rank), epoch, tuple(launch), tuple(tags))
    return NO_CONTEXT if context == NO_CONTEXT else _shared(context)


def describes_row(name: str, cell: str | None) -> bool:
    """Say whether a cell is a text, or a number that is known to be no measurement."""
    return cell is not None and (not _is_number(cell) or role_of(name) not in (None, "clock"))


@functools.lru_cache(maxsize=4096)
def role_of(field_name: str) -> str | None:
    """Return what a field of this name is known to say about its row."""
    name = field_name.lower().rpartition(".")[2]
    roles = {
        "rank": _RANK,
        "device": _DEVICE,
        "epoch": _EPOCH,
        "launch": _LAUNCH,
        "part": _PART,
        "size": _SIZE,
    }
    for role, pattern in roles.items():
        if pattern.fullmatch(name):
            return role
    return "clock" if _CLOCK.search(name) else None


def phase_in(text: str) -> str:
    """Return the words of a line or a file's name that mark an evaluation, or else "train"."""
    words = {word.lower() for word in _PHASE_WORD.findall(text)} - {"train", "training"}
    return " ".join(sorted(words)) or "train"


def differing_tags(contexts: Iterable[RowContext]) -> dict[str, list[str]]:
    """Return each field that the contexts disagree on, with its values in the order seen."""
    rows = [dict(context.tags) for context in dict.fromkeys(contexts)]
    names = dict.fromkeys(name for row in rows for name in row)
    values = {name: list(dict.fromkeys(row.get(name, "") for row in rows)) for name in names}
    return {name: seen for name, seen in values.items() if len(seen) > 1}


@functools.lru_cache(maxsize=1024)
def _shared(context: RowContext) -> RowContext:
    """Return one object for equal contexts, since a log may have a million rows."""
    return context


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError, OverflowError):
        return False
    return True
