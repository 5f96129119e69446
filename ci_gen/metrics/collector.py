"""Where every reader puts the values that it finds, and where they become series."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.text import some
from ci_gen.metrics import ranks, steps, unstepped
from ci_gen.metrics.fields import FieldsSeen
from ci_gen.metrics.logged import NO_CONTEXT, Ambiguous, Logged, RowContext, role_of
from ci_gen.metrics.series import Key, Measurements, Series, is_finite, is_rising
from ci_gen.metrics.source import IN_ORDER, Source, Traits
from ci_gen.metrics.units import in_usual_unit

_NAMES_REMEMBERED = 1000
_NAMING_FIELD = re.compile(r"name|bench(mark)?|model|mode|test|op|kernel|dataset")


class Collector:
    """Keeps what is wanted, under the source's own names, and notes what it leaves out."""

    def __init__(self, source: Source, where: str) -> None:
        self.source, self.where = source, where
        self._wanted = frozenset(source.metrics) or None
        self._rename = dict(source.rename)
        self.stepped: defaultdict[str, Logged] = defaultdict(Logged)
        self._labelled: defaultdict[str, Logged] = defaultdict(Logged)
        self._unkeyed: defaultdict[str, Logged] = defaultdict(Logged)
        self._whole: dict[str, Series] = {}
        self._others: dict[str, None] = {}
        self._not_finite: dict[str, Key | None] = {}  # of the others
        self._warnings: dict[str, tuple[Position | None, int]] = {}
        self._numbers_in_order = source.step == IN_ORDER
        self.fields = FieldsSeen(source)
        self.skipped: dict[str, None] = {}  # what is there but is no metric
        self.float32: set[str] = set()
        self.averaged: set[str] = set()  # a label that comes again gives their mean, not their median
        self.began = self.ended = 0.0  # by the writer's clock, if the format has one

    @property
    def source_names(self) -> set[str] | None:
        """What is wanted, under the source's own names. None stands for everything."""
        return None if self._wanted is None else {*self._wanted, *self._rename}

    @property
    def has_values(self) -> bool:
        return bool(self.stepped or self._unkeyed)

    @property
    def has_only_plain_steps(self) -> bool:
        has_units = any(logged.units for logged in self.stepped.values())
        return not (self._labelled or self._unkeyed or self._whole or has_units)

    def renamed(self, name: str) -> str:
        return self._rename.get(name, name)

    def traits_of(self, name: str) -> Traits:
        return self.source.traits_of(self.renamed(name))

    def wants(self, name: str) -> bool:
        if self._wanted is None or self._rename.get(name, name) in self._wanted:
            return True
        if len(self._others) < _NAMES_REMEMBERED:
            self._others[name] = None
        return False

    def requires(self, name: str) -> bool:
        """Say whether it was asked for by name, so that a value that is no number is an error."""
        return self._wanted is not None and self.renamed(name) in self._wanted

    def add(
        self,
        name: str,
        key: Key | None,
        value: float,
        context: RowContext = NO_CONTEXT,
        unit: str | None = None,
    ) -> None:
        if not self.wants(name):
            self.pass_over(name, key, value)
        elif isinstance(key, str):
            self._labelled[name].append(key, value, context, unit)
        elif key is None or self._numbers_in_order:
            self._unkeyed[name].append(None, value, context, unit)
        else:
            self.stepped[name].append(key, value, context, unit)

    def pass_over(self, name: str, key: Key | None, value: float) -> None:
        """Leave a value out. It is still named if it is not finite."""
        if not math.isfinite(value):
            self._not_finite.setdefault(name, key)

    def add_column(self, name: str, keys: list[int], values: list[float], contexts: list[RowContext]) -> None:
        """Add many values at once. `contexts` is empty, or has one for each."""
        if not self.wants(name):
            if not math.isfinite(sum(values)):
                for step, value in zip(keys, values, strict=True):
                    self.pass_over(name, step, value)
            return
        logged = self.stepped[name]
        if contexts:
            logged.all_contexts().extend(contexts)
        logged.keys += keys
        logged.values += values

    def add_series(self, name: str, series: Series) -> None:
        if self.wants(name):
            self._whole[name] = series
        elif bad := [key for key, value in series.values.items() if not is_finite(value)]:
            self._not_finite.setdefault(name, bad[0])

    def add_text(self, name: str, key: Key | None, text: str, position: Position) -> None:
        """Add a field of a log line, which another process may have printed into."""
        try:
            self.add(name, key, float(text))
        except ValueError:
            if self.wants(name):
                self.warn(f"'{name}' has no readable number here, and was left out", position)

    def has(self, name: str) -> bool:
        return any(name in found for found in (self.stepped, self._labelled, self._unkeyed, self._whole))

    def warn(self, message: str, position: Position | None = None) -> None:
        """Keep a note for the verdict. A message that comes again is counted."""
        first, count = self._warnings.get(message, (position, 0))
        self._warnings[message] = first, count + 1

    def keep_names(self) -> None:
        """Stop renaming, for a source that has been through that already."""
        self._rename = {}

    def extend(self, later: Collector, context: RowContext) -> None:
        """Append another event file of the same run. The context says which rank or launch wrote it."""
        for own, theirs in ((self.stepped, later.stepped), (self._unkeyed, later._unkeyed)):
            for name, logged in theirs.items():
                if context is not NO_CONTEXT:
                    own[name].all_contexts().extend([context] * len(logged.values))
                own[name].keys += logged.keys
                own[name].values += logged.values
        self._others |= later._others
        self._not_finite = later._not_finite | self._not_finite
        self._warnings |= later._warnings
        self.skipped |= later.skipped
        self.float32 |= later.float32

    def finish(self) -> Measurements:
        """Return the series. Raises Ambiguous for a metric that was asked for by name."""
        notes: list[str] = []
        found, ambiguous = {}, {}
        losses = [logged for name, logged in self.stepped.items() if self.traits_of(name).kind == "loss"]
        evidence = steps.RestartEvidence.of(losses)
        for name in {**self.stepped, **self._labelled, **self._unkeyed}:
            try:
                found[name] = self._series(name, evidence, notes)
            except Ambiguous as error:
                problem = replace(error.problems[0], position=Position(self.where))
                if self.requires(name):
                    raise Ambiguous(problem.message, problem.hint, self.where) from None
                ambiguous[self.renamed(name)] = problem
        self.fields.check(has_values=bool(found), where=self.where)
        series = self._under_new_names(found | self._whole, notes)
        if self._not_finite:
            bad = (
                f"'{name}'" + ("" if key is None else f" {ranks.at([key])}")
                for name, key in self._not_finite.items()
            )
            notes.append(f"NaN or infinity in what is not judged: {some(bad, 5)}")
        warnings = [
            f"{position or self.where}: {message}" + (f" ({count:,} times)" if count > 1 else "")
            for message, (position, count) in self._warnings.items()
        ]
        return Measurements(
            series,
            (*warnings, *(f"{self.where}: {note}" for note in dict.fromkeys(notes))),
            tuple(self._others),
            hints=tuple(f"{self.where}: {hint}" for hint in self.fields.hints()),
            skipped=tuple(f"{self.where}: {what}" for what in self.skipped),
            ambiguous=ambiguous,
            subject=self._subject(),
        )

    def _series(self, name: str, evidence: steps.RestartEvidence, notes: list[str]) -> Series:
        """Return the metric by step if it has steps, or else by label, or else in the order logged."""
        traits = self.traits_of(name)
        groups = [found[name] for found in (self.stepped, self._labelled, self._unkeyed) if name in found]
        main, *rest = groups
        logged, unit = self._in_one_unit(name, main)
        if name in self.stepped:
            series, own_notes = self._by_step(name, logged, traits, evidence)
        elif name in self._labelled:
            series, own_notes = unstepped.by_label(name, logged, self.source, traits, name in self.averaged)
        else:
            has_counter = self.fields.counter is not None
            series, own_notes = unstepped.in_order(name, logged, self.source, traits, has_counter)
        notes += own_notes
        # A closing summary may repeat a value. Any other would go unjudged.
        if not all(set(other.values) <= set(main.values) for other in rest):
            key = "step" if name in self.stepped else "label"
            field = self.source.step_field or self.fields.key or key
            raise Ambiguous(
                f"'{name}' has values with a {key} and values without",
                f"To judge only the former, add 'METRIC_SOURCE: {{where: {{{field}: \"*\"}}}}'. "
                + steps.NUMBER_IN_ORDER,
            )
        if name in self.float32 and (traits.worst or not own_notes or series.ranks is None):
            series = replace(series, precision="float32")
        return replace(series, unit=unit)

    def _by_step(
        self, name: str, logged: Logged, traits: Traits, evidence: steps.RestartEvidence
    ) -> tuple[Series, list[str]]:
        if is_rising(logged.keys):
            return Series(dict(zip(logged.keys, logged.values, strict=True))), []
        found = steps.by_step(name, logged, traits, evidence)
        series, notes = ranks.merged(name, found.values, traits)
        return series, [*found.notes, *notes]

    def _in_one_unit(self, name: str, logged: Logged) -> tuple[Logged, str | None]:
        if not logged.units:
            return logged, None
        try:
            values, unit = in_usual_unit(logged.values, logged.all_units(), self.traits_of(name).kind)
        except ValueError as error:
            raise Ambiguous(
                f"'{name}' has values in {error}, which measure different things",
                "Give each a name of its own, or keep one sort with 'where' in METRIC_SOURCE.",
            ) from None
        return replace(logged, values=values), unit

    def _subject(self) -> dict[str, str]:
        """Return the fields that name what all rows measure, such as the benchmark."""
        every = (*self.stepped.values(), *self._unkeyed.values())
        rows = [set(context.tags) for logged in every for context in set(logged.contexts)]
        shared = set.intersection(*rows) if rows else set()
        return {
            field: value
            for field, value in sorted(shared)
            if _NAMING_FIELD.fullmatch(field.lower().rpartition(".")[2]) or role_of(field) in ("part", "size")
        }

    def _under_new_names(self, found: Mapping[str, Series], notes: list[str]) -> dict[str, Series]:
        owners: dict[str, str] = {}
        for name in found:
            new = self.renamed(name)
            other = owners.setdefault(new, name)
            if found[other] == found[name] or other == name:
                continue
            if new not in (name, other):
                raise bad_input(
                    f"'{other}' and '{name}' are both renamed to '{new}'",
                    "Rename only one of them in METRIC_SOURCE.",
                    Position(self.where),
                )
            owners[new] = name if other == new else other
            notes.append(f"'{owners[new]}' is renamed to '{new}', whose own values were left out")
        return {new: found[name] for new, name in owners.items()}
