"""Any log, through a user's regular expressions. Each named group is a field of a row."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.fields import key_name
from ci_gen.metrics.lines import Cursor, to_number
from ci_gen.metrics.logged import NO_CONTEXT, PHASE_OF_LINE, RowContext, phase_in, role_of
from ci_gen.metrics.rows import add_row
from ci_gen.metrics.source import Source
from ci_gen.metrics.units import read_quantity, unit_at

_WORD = r"[-+]?(?<![A-Za-z_])(?i:nan|inf(?:inity)?)(?=(?:[mu]?s|[KMG]i?B)?(?![A-Za-z_]))"
_NOT_FINITE = re.compile(_WORD)
_ANY_NUMBER = r"\S{0,20}(?:[0-9]|(?i:nan|inf))\S{0,20}"
_STAND_INS = ("0", *("0." + "0" * digits + end for digits in range(1, 9) for end in ("", "e+00")))
_THOUSANDS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_POINT = re.compile(r"(?<![\w.])[0-9,]+\.[0-9]+(?![.0-9])")
_RANK = re.compile(r"(?i)(?<![a-z])(?:rank|default)[ :=]{0,2}([0-9]{1,6})")
_EPOCH = re.compile(r"(?i)(?<![a-z])epoch[ :=\[]{0,4}([0-9]{1,9})(?![0-9]|\.[0-9])")
_GOES_ON = re.compile(r"(?<=[0-9])(?:[0-9]|\.[0-9]|[eE][-+]?[0-9]|,[0-9]{3}(?![0-9.]))")


@dataclass
class _Seen:
    decimal_point: bool = False
    carried: dict[str, str] = field(default_factory=dict)  # the fields of the last lines that had no metric
    carried_context: RowContext = NO_CONTEXT
    no_number: set[str] = field(default_factory=set)  # the metrics whose first such text has been named


class _Pattern:
    def __init__(self, text: str, source: Source) -> None:
        self._plain = re.compile(text)
        self._key = (
            source.step_field
            if source.step_field in self._plain.groupindex
            else key_name(self._plain.groupindex)
        )
        self.metrics = metric_groups(self._plain.groupindex, source)
        groups = rf"(?<!\\)\(\?P<(?:{'|'.join(self.metrics)})>"
        self._widened = re.compile(re.sub(groups, lambda group: rf"{group[0]}[ \t]*{_WORD}|", text))
        self._loose = re.compile(re.sub(groups, lambda group: f"{group[0]}{_ANY_NUMBER}|", text))

    def matches(self, line: str, has_nan: bool) -> list[re.Match[str]]:
        """With a step to tell them apart, a line may hold several records."""
        pattern = self._widened if has_nan else self._plain
        first = pattern.search(line)
        if not (first and self._key):
            return [first] if first else []
        # One of an earlier step only looks back, as in "step 9 loss 2.2 (best: step 4 loss 2.1)".
        found = pattern.finditer(line, first.start())
        return [one for one in found if has_nan or not _is_before(one[self._key], first[self._key])]

    def but_for_a_value(self, line: str) -> re.Match[str] | None:
        """The match if a value could be written in any way, as in 1.0e+05 or tensor(nan)."""
        return self._loose.search(line)

    def but_for_nan(self, line: str) -> re.Match[str] | None:
        """The match if numbers stood where the pattern captures nothing and the line has NaN or infinity."""
        lines = (_NOT_FINITE.sub(number, line) for number in _STAND_INS)
        return next(filter(None, map(self._plain.search, lines)), None)


def metric_groups(groups: Collection[str], source: Source) -> list[str]:
    """Return the groups that hold values. A pattern with none gives its fields to the lines that follow."""
    keys = {key_name(groups), *source.fields}
    others = [name for name in groups if name not in keys and name != "unit" and not name.endswith("_unit")]
    is_heading = all(role_of(name) in ("epoch", "rank") for name in others) and len(source.patterns) > 1
    return [] if is_heading else others


def _is_before(key: str | None, other: str | None) -> bool:
    return bool(key and other and key.isdecimal() and other.isdecimal() and int(key) < int(other))


def read(cursor: Cursor, into: Collector) -> None:
    patterns, seen = [_Pattern(text, into.source) for text in into.source.patterns], cursor.kept(_Seen)
    for first, block in cursor.blocks():
        seen.decimal_point = seen.decimal_point or bool(_POINT.search(block))
        folded = block.lower()
        is_suspect = "nan" in folded or folded.count("inf") > folded.count("info")
        for number, line in enumerate(block.split("\n"), first):
            has_nan = is_suspect and bool(_NOT_FINITE.search(line))
            for pattern in patterns:
                matches = pattern.matches(line, has_nan)
                for match in matches:
                    if pattern.metrics:
                        _add(match, pattern.metrics, seen, into, Position(cursor.file, number))
                    else:
                        _carry(match, seen)
                if matches or not pattern.metrics:
                    continue
                near = (has_nan and pattern.but_for_nan(line)) or pattern.but_for_a_value(line)
                if near and has_nan:
                    row = (
                        seen.carried
                        | near.groupdict()
                        | {name: "nan" for name in pattern.metrics if near[name]}
                    )
                    add_row(row, into, Position(cursor.file, number))
                if near:
                    cause = "a NaN or infinity" if has_nan else "the way a number is written; it was left out"
                    into.warn(f"the pattern would match but for {cause}", Position(cursor.file, number))


def _carry(match: re.Match[str], seen: _Seen) -> None:
    seen.carried |= {name: text.replace(",", "") for name, text in match.groupdict().items() if text}
    seen.carried_context = _context_of_line(match, _Seen())


def _context_of_line(match: re.Match[str], seen: _Seen) -> RowContext:
    """Return what the line's own words say, up to the end of the match: the rank, the epoch and the phase."""
    text, above = match.string[: match.end()], seen.carried_context
    rank, epoch = _RANK.search(text), _EPOCH.search(text)
    phase = phase_in(text)
    return RowContext(
        rank=(rank[1],) if rank else above.rank,
        epoch=int(epoch[1]) if epoch else above.epoch,
        tags=above.tags if phase == "train" and above.tags else ((PHASE_OF_LINE, phase),),
    )


def _add(
    match: re.Match[str], metrics: Iterable[str], seen: _Seen, into: Collector, position: Position
) -> None:
    row = match.groupdict()
    for name, text in row.items():
        if text and "," in text and _THOUSANDS.fullmatch(text):
            if seen.decimal_point or text.count(",") > 1 or name not in metrics:
                row[name] = text.replace(",", "")
        elif text and name in metrics and _GOES_ON.match(match.string, match.end(name)) and into.wants(name):
            into.warn(f"the pattern takes only a part of the number for '{name}'", position)
    units = {}
    for name in metrics:
        text = row[name]
        if text is None or to_number(text) is None:
            continue
        unit = unit_at(match.string, match.end(name))
        if unit:
            units[name] = unit
    around = _context_of_line(match, seen)
    add_row(seen.carried | row, into, position, around=around, units=units)
    for name in metrics if into.skipped else ():
        text = row[name]
        if text is None or to_number(text) is not None or read_quantity(text, name, "") is not None:
            continue
        if name not in seen.no_number and into.wants(name):
            seen.no_number.add(name)
            into.warn(f"the pattern takes {text[:40]!r} for '{name}', which is not a number", position)
