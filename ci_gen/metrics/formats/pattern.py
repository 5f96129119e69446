"""Any log, read with a user's regular expressions. Each named group is a field of a row."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from ci_gen.base.errors import Position
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.fields import find_key_field, to_number
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.logged import NO_CONTEXT, PHASE_OF_LINE, RowContext, phase_in, role_of
from ci_gen.metrics.rows import add_row
from ci_gen.metrics.source import Source
from ci_gen.metrics.units import parse_quantity, unit_after_number

# NaN or infinity as a word of its own, perhaps with a unit behind it.
_NOT_FINITE = re.compile(r"[-+]?(?<![A-Za-z_])(?i:nan|inf(?:inity)?)(?=(?:[mu]?s|[KMG]i?B)?(?![A-Za-z_]))")
_ANY_NUMBER = r"\S{0,20}(?:[0-9]|(?i:nan|inf))\S{0,20}"
_WITH_THOUSANDS_COMMAS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_WITH_DECIMAL_POINT = re.compile(r"(?<![\w.])[0-9,]+\.[0-9]+(?![.0-9])")
_REST_OF_NUMBER = re.compile(r"(?<=[0-9])(?:[0-9]|\.[0-9]|[eE][-+]?[0-9]|,[0-9]{3}(?![0-9.]))")
_RANK = re.compile(r"(?i)(?<![a-z])(?:rank|default)[ :=]{0,2}([0-9]{1,6})")
_EPOCH = re.compile(r"(?i)(?<![a-z])epoch[ :=\[]{0,4}([0-9]{1,9})(?![0-9]|\.[0-9])")


def _spellings_of_zero() -> list[str]:
    """Return zero with each number of decimals that a pattern may ask for, with and without an exponent."""
    spellings = ["0"]
    for decimals in range(1, 9):
        spellings += [f"{0:.{decimals}f}", f"{0:.{decimals}e}"]
    return spellings


_ZEROS = _spellings_of_zero()


@dataclass
class _LogState:
    """What earlier lines of the log have shown."""

    has_decimal_points: bool = False
    # From the latest headings: lines that have no metric, but give their step or epoch to the lines below.
    heading_fields: dict[str, str] = field(default_factory=dict)
    heading_context: RowContext = NO_CONTEXT
    # The metrics for which a text that is no number has been reported.
    reported_metrics: set[str] = field(default_factory=set)


class _Pattern:
    """One of the user's regular expressions, with looser variants that find the values which it misses."""

    def __init__(self, text: str, source: Source) -> None:
        self._exact = re.compile(text)
        groups = self._exact.groupindex
        self._key_group = source.step_field
        if self._key_group not in groups:
            self._key_group = find_key_field(groups)
        self.metrics = _metric_groups(groups, source)
        self._accepting_nan = _with_alternative(text, self.metrics, rf"[ \t]*{_NOT_FINITE.pattern}")
        self._accepting_any_number = _with_alternative(text, self.metrics, _ANY_NUMBER)

    def find_records(self, line: str, has_nan: bool) -> list[re.Match[str]]:
        """Return the matches in a line. There can be several only if a step distinguishes them."""
        pattern = self._accepting_nan if has_nan else self._exact
        first = pattern.search(line)
        if first is None:
            return []
        key = self._key_group
        if not key:
            return [first]
        matches = list(pattern.finditer(line, first.start()))
        if has_nan:
            return matches
        # A match with an earlier step only looks back, as in "step 9 loss 2.2 (best: step 4 loss 2.1)".
        return [match for match in matches if not _is_earlier_step(match[key], first[key])]

    def find_near_match(self, line: str, has_nan: bool) -> re.Match[str] | None:
        """Return the match that a line would give if its numbers were written as the pattern expects.

        A NaN may stand where the pattern has digits outside any group. A metric may be written in an
        unexpected way, as in 1.0e+05 or tensor(nan).
        """
        if has_nan:
            for zero in _ZEROS:
                match = self._exact.search(_NOT_FINITE.sub(zero, line))
                if match:
                    return match
        return self._accepting_any_number.search(line)


def _with_alternative(pattern: str, groups: list[str], alternative: str) -> re.Pattern[str]:
    """Compile a pattern in which each of these named groups also matches the alternative."""
    group_start = rf"(?<!\\)\(\?P<(?:{'|'.join(groups)})>"
    widened = re.sub(group_start, lambda start: f"{start[0]}{alternative}|", pattern)
    return re.compile(widened)


def _metric_groups(groups: Collection[str], source: Source) -> list[str]:
    """Return the groups that hold values. A pattern with none matches headings."""
    key_groups = {find_key_field(groups), *source.fields}
    metrics = []
    for name in groups:
        is_unit = name == "unit" or name.endswith("_unit")
        if name not in key_groups and not is_unit:
            metrics.append(name)
    is_heading = len(source.patterns) > 1 and all(role_of(name) in ("epoch", "rank") for name in metrics)
    if is_heading:
        return []
    return metrics


def _is_earlier_step(step: str | None, other: str | None) -> bool:
    if not step or not other:
        return False
    return step.isdecimal() and other.isdecimal() and int(step) < int(other)


def _read(cursor: Cursor, collector: Collector) -> None:
    patterns = [_Pattern(text, collector.source) for text in collector.source.patterns]
    state = cursor.state(_LogState)
    for first_number, block in cursor.blocks():
        if not state.has_decimal_points:
            state.has_decimal_points = bool(_WITH_DECIMAL_POINT.search(block))
        block_may_have_nan = _may_have_nan(block)

        for number, line in enumerate(block.split("\n"), first_number):
            has_nan = block_may_have_nan and bool(_NOT_FINITE.search(line))
            for pattern in patterns:
                matches = pattern.find_records(line, has_nan)
                if not pattern.metrics:
                    _note_headings(matches, state)
                    continue
                for match in matches:
                    _add_match(match, pattern.metrics, state, collector, Position(cursor.file, number))
                if matches:
                    continue
                near_match = pattern.find_near_match(line, has_nan)
                if near_match:
                    position = Position(cursor.file, number)
                    _add_near_match(near_match, pattern.metrics, has_nan, state, collector, position)


def _may_have_nan(block: str) -> bool:
    """Return False if a block surely has no NaN or infinity, which spares a search of each line."""
    lower_case = block.lower()
    return "nan" in lower_case or lower_case.count("inf") > lower_case.count("info")


def _note_headings(matches: list[re.Match[str]], state: _LogState) -> None:
    """Remember the fields and the context of lines without a metric, for the lines below them."""
    for match in matches:
        for name, text in match.groupdict().items():
            if text:
                state.heading_fields[name] = text.replace(",", "")
        state.heading_context = _context_of_line(match, NO_CONTEXT)


def _context_of_line(match: re.Match[str], heading: RowContext) -> RowContext:
    """Return the rank, epoch and phase that a line names before the end of the match, or else its heading."""
    text = match.string[: match.end()]

    rank = heading.rank
    rank_match = _RANK.search(text)
    if rank_match:
        rank = (rank_match[1],)

    epoch = heading.epoch
    epoch_match = _EPOCH.search(text)
    if epoch_match:
        epoch = int(epoch_match[1])

    tags = heading.tags
    phase = phase_in(text)
    if phase != "train" or not tags:
        tags = ((PHASE_OF_LINE, phase),)
    return RowContext(rank=rank, epoch=epoch, tags=tags)


def _add_match(
    match: re.Match[str], metrics: list[str], state: _LogState, collector: Collector, position: Position
) -> None:
    """Add the groups of a match as a row, with the units that follow its numbers."""
    row = match.groupdict()
    for name, text in row.items():
        if not text:
            continue
        if "," in text and _WITH_THOUSANDS_COMMAS.fullmatch(text):
            # In a metric, a single comma may be a decimal one, unless the log has decimal points.
            if state.has_decimal_points or text.count(",") > 1 or name not in metrics:
                row[name] = text.replace(",", "")
        elif name in metrics:
            number_continues = _REST_OF_NUMBER.match(match.string, match.end(name))
            if number_continues and collector.wants(name):
                collector.warn(f"the pattern takes only a part of the number for '{name}'", position)

    units = {}
    for name in metrics:
        if row[name] is None or to_number(row[name]) is None:
            continue
        unit = unit_after_number(match.string, match.end(name))
        if unit:
            units[name] = unit

    context = _context_of_line(match, state.heading_context)
    add_row(state.heading_fields | row, collector, position, file_context=context, units=units)
    if collector.has_skipped:
        _warn_of_non_numbers(row, metrics, state, collector, position)


def _warn_of_non_numbers(
    row: dict[str, str | None], metrics: list[str], state: _LogState, collector: Collector, position: Position
) -> None:
    """Warn, once for each metric, if its group captured something that is not a number."""
    for name in metrics:
        text = row[name]
        if text is None or to_number(text) is not None or parse_quantity(text, name, "") is not None:
            continue
        if name not in state.reported_metrics and collector.wants(name):
            state.reported_metrics.add(name)
            collector.warn(f"the pattern takes {text[:40]!r} for '{name}', which is not a number", position)


def _add_near_match(
    match: re.Match[str],
    metrics: list[str],
    has_nan: bool,
    state: _LogState,
    collector: Collector,
    position: Position,
) -> None:
    """Warn of a line that the pattern almost matches. If the line has a NaN, its metrics count as NaN."""
    if not has_nan:
        collector.warn(
            "the pattern would match but for the way a number is written; it was left out", position
        )
        return
    row = state.heading_fields | match.groupdict()
    for name in metrics:
        if match[name]:
            row[name] = "nan"
    add_row(row, collector, position)
    collector.warn("the pattern would match but for a NaN or infinity", position)


FORMAT = Format(name="pattern", read=_read, has_fields=True)
