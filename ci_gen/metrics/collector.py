"""Receives the values that a format's reader finds in a file, and turns them into series."""

from __future__ import annotations

import math
import numbers
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ci_gen.base.errors import Position, bad_input
from ci_gen.base.text import list_some
from ci_gen.metrics.fields import RowSelector
from ci_gen.metrics.logged import NO_CONTEXT, Ambiguous, Logged, RowContext, role_of
from ci_gen.metrics.ranks import describe_keys
from ci_gen.metrics.repeated_steps import IN_ORDER_HINT, RestartEvidence, series_by_step
from ci_gen.metrics.series import Key, Measurements, Series, is_finite
from ci_gen.metrics.source import IN_ORDER, Source, Traits
from ci_gen.metrics.units import to_most_common_unit
from ci_gen.metrics.unstepped import series_by_label, series_in_order

_MAX_UNWANTED_NAMES = 1000
_SUBJECT_FIELD = re.compile(r"name|bench(mark)?|model|mode|test|op|kernel|dataset")


class Collector:
    """Keeps the wanted values of one file, and notes what it leaves out.

    Its methods take a metric's name as the file has it. METRIC_SOURCE's `rename` is applied by `finish`.
    A plug-in's reader needs only `add`, `add_text`, `warn` and `skip`.
    """

    def __init__(self, source: Source, file_name: str) -> None:
        self.source = source
        self.file_name = file_name  # as messages give it
        self.row_selector = RowSelector(source)
        self._wanted = frozenset(source.metrics) or None  # None means all
        self._rename = dict(source.rename)
        self._ignores_steps = source.step == IN_ORDER
        self._checks_types = False

        self._stepped: defaultdict[str, Logged] = defaultdict(Logged)
        self._labelled: defaultdict[str, Logged] = defaultdict(Logged)
        self._unkeyed: defaultdict[str, Logged] = defaultdict(Logged)
        self._ready_series: dict[str, Series] = {}
        self._float32_names: set[str] = set()
        self._averaged_names: set[str] = set()
        self._first_time = 0.0
        self._last_time = 0.0

        # Dictionaries whose values are None serve as ordered sets.
        self._unwanted_names: dict[str, None] = {}
        self._skipped: dict[str, None] = {}
        self._unjudged_not_finite: dict[str, Key | None] = {}  # each such metric with its first bad key
        self._warning_counts: Counter[str] = Counter()
        self._warning_positions: dict[str, Position | None] = {}

    # Adding values

    def add(
        self,
        name: str,
        key: Key | None,
        value: float,
        context: RowContext = NO_CONTEXT,
        unit: str | None = None,
    ) -> None:
        """Add one value. The key is a step (int), a label (str), or None to number the values in order.

        Add NaN and infinity like any other value, and add every metric: the collector drops unwanted ones.
        """
        if self._checks_types:
            key = _checked_key(name, key)
            value = _checked_value(name, value)
        if not self.wants(name):
            self.add_unjudged(name, key, value)
        elif isinstance(key, str):
            self._labelled[name].append(key, value, context, unit)
        elif key is None or self._ignores_steps:
            self._unkeyed[name].append(None, value, context, unit)
        else:
            self._stepped[name].append(key, value, context, unit)

    def add_text(self, name: str, key: Key | None, text: str, position: Position) -> None:
        """Add a value from its text. Warn if it is no number, as when another process printed into it."""
        try:
            value = float(text)
        except ValueError:
            if self.wants(name):
                self.warn(f"'{name}' has no readable number here, and was left out", position)
            return
        self.add(name, key, value)

    def add_column(
        self, name: str, steps: list[int], values: list[float], contexts: list[RowContext]
    ) -> None:
        """Add many values at once. `contexts` is empty, or has one item for each value."""
        if self.wants(name):
            self._stepped[name].extend(steps, values, contexts)
        elif not math.isfinite(sum(values)):
            for step, value in zip(steps, values, strict=True):
                self.add_unjudged(name, step, value)

    def add_series(self, name: str, series: Series) -> None:
        """Add a metric's complete series."""
        if self.wants(name):
            self._ready_series[name] = series
            return
        for key, value in series.values.items():
            if not is_finite(value):
                self._unjudged_not_finite.setdefault(name, key)
                return

    def add_unjudged(self, name: str, key: Key | None, value: float) -> None:
        """Take note of a value that is not judged. It only causes a warning if it is NaN or infinite."""
        if not math.isfinite(value):
            self._unjudged_not_finite.setdefault(name, key)

    def discard_steps(self, name: str) -> None:
        """Forget the values with a step that a metric has so far."""
        self._stepped.pop(name, None)

    def add_event_file(self, later: Collector, context: RowContext) -> None:
        """Append another event file of the same run. The context says which rank and launch wrote it."""
        _append_logged(self._stepped, later._stepped, context)
        _append_logged(self._unkeyed, later._unkeyed, context)
        self._unwanted_names.update(later._unwanted_names)
        self._unjudged_not_finite = later._unjudged_not_finite | self._unjudged_not_finite
        for message, count in later._warning_counts.items():
            self._warning_counts[message] = count
        self._warning_positions.update(later._warning_positions)
        self._skipped.update(later._skipped)
        self._float32_names.update(later._float32_names)

    # Saying more about the file

    def warn(self, message: str, position: Position | None = None) -> None:
        """Add a note to the verdict. A message that comes again is counted, and keeps its first position."""
        self._warning_counts[message] += 1
        self._warning_positions.setdefault(message, position)

    def skip(self, description: str) -> None:
        """Note something in the file that is left out on purpose, for `ci-gen metrics` to list."""
        self._skipped[description] = None

    def mark_float32(self, names: Iterable[str]) -> None:
        """Note that these metrics were stored as 32-bit floats, so their further digits mean nothing."""
        self._float32_names.update(names)

    def average_repeated_labels(self, names: Iterable[str]) -> None:
        """For these metrics, let a label that comes again give the mean of its values, not the median."""
        self._averaged_names.update(names)

    def note_times(self, first: float, last: float) -> None:
        """Note the writer's clock at the first and the last record that have just been read."""
        if not self._first_time:
            self._first_time = first
        self._last_time = last

    def disable_renaming(self) -> None:
        """Ignore METRIC_SOURCE's `rename`, for a file whose metrics have been renamed already."""
        self._rename = {}

    def enable_type_checks(self) -> None:
        """Make `add` raise TypeError for an argument of the wrong type. This is for a plug-in's reader."""
        self._checks_types = True

    # What is wanted

    def wants(self, name: str) -> bool:
        """Return whether a metric is wanted. If not, remember its name for messages."""
        if self._wanted is None or self._rename.get(name, name) in self._wanted:
            return True
        if len(self._unwanted_names) < _MAX_UNWANTED_NAMES:
            self._unwanted_names[name] = None
        return False

    def requires(self, name: str) -> bool:
        """Return whether a metric was asked for by name, so that a value that is no number is an error."""
        return self._wanted is not None and self.renamed(name) in self._wanted

    @property
    def requested_names(self) -> set[str]:
        """The names that wanted metrics may have in the file. It is empty if all metrics are wanted."""
        if self._wanted is None:
            return set()
        return {*self._wanted, *self._rename}

    def renamed(self, name: str) -> str:
        """Return the name that a metric of the file is judged under."""
        return self._rename.get(name, name)

    def traits_of(self, name: str) -> Traits:
        """Return the traits of a metric of the file."""
        return self.source.traits_of(self.renamed(name))

    # What has been collected

    @property
    def stepped(self) -> Mapping[str, Logged]:
        """For each metric, its values that have a step."""
        return self._stepped

    @property
    def has_unlabelled_values(self) -> bool:
        """Whether a value with a step or with no key was added."""
        return bool(self._stepped or self._unkeyed)

    @property
    def has_only_plain_steps(self) -> bool:
        """Whether every value has a step and no unit."""
        if self._labelled or self._unkeyed or self._ready_series:
            return False
        return not any(logged.units for logged in self._stepped.values())

    @property
    def has_skipped(self) -> bool:
        """Whether `skip` has been called."""
        return bool(self._skipped)

    @property
    def first_time(self) -> float:
        """The writer's clock at its first record, or 0 if the format has no clock."""
        return self._first_time

    @property
    def last_time(self) -> float:
        """The writer's clock at its last record, or 0 if the format has no clock."""
        return self._last_time

    def has(self, name: str) -> bool:
        """Return whether anything was added for a metric."""
        groups = (self._stepped, self._labelled, self._unkeyed, self._ready_series)
        return any(name in group for group in groups)

    def is_float32(self, name: str) -> bool:
        """Return whether a metric was stored as 32-bit floats."""
        return name in self._float32_names

    # Making series

    def finish(self, format_names: Iterable[str]) -> Measurements:
        """Return the measurements so far. Raises Ambiguous only for a metric that was asked for by name."""
        losses = [logged for name, logged in self._stepped.items() if self.traits_of(name).kind == "loss"]
        evidence = RestartEvidence.of(losses)

        series = {}
        ambiguous = {}
        notes: list[str] = []
        for name in dict.fromkeys([*self._stepped, *self._labelled, *self._unkeyed]):
            try:
                series[name] = self._make_series(name, evidence, notes)
            except Ambiguous as error:
                problem = error.problems[0]
                if self.requires(name):
                    raise Ambiguous(problem.message, problem.hint, self.file_name) from None
                ambiguous[self.renamed(name)] = replace(problem, position=Position(self.file_name))
        if series:
            self.row_selector.check_key_fields_exist(Position(self.file_name))

        series = self._apply_renames(series | self._ready_series, notes)
        if self._unjudged_not_finite:
            notes.append(self._unjudged_not_finite_note())

        origin = f"{self.file_name} ({', '.join(format_names)})"
        return Measurements(
            series=series,
            warnings=(*self._reader_warnings(), *self._with_file_name(dict.fromkeys(notes))),
            others=tuple(self._unwanted_names),
            sources=dict.fromkeys(series, (origin,)),
            hints=self._with_file_name(self.row_selector.hints()),
            skipped=self._with_file_name(self._skipped),
            ambiguous=ambiguous,
            subject=self._subject(),
        )

    def _make_series(self, name: str, evidence: RestartEvidence, notes: list[str]) -> Series:
        """Return a metric by step if it has steps, or else by label, or else in order. Appends to `notes`."""
        traits = self.traits_of(name)
        groups = (self._stepped, self._labelled, self._unkeyed)
        chosen, *left_over = [group[name] for group in groups if name in group]
        logged, unit = self._in_one_unit(name, chosen)

        if name in self._stepped:
            series, new_notes = series_by_step(name, logged, traits, evidence)
        elif name in self._labelled:
            average_repeats = name in self._averaged_names
            series, new_notes = series_by_label(name, logged, self.source, traits, average_repeats)
        else:
            has_counter = self.row_selector.counter_field is not None
            series, new_notes = series_in_order(name, logged, self.source, traits, has_counter)
        notes += new_notes

        # A closing summary may repeat a value. Any other value that is left over would go unjudged.
        for other in left_over:
            if not set(other.values) <= set(chosen.values):
                raise self._mixed_keys_error(name)

        # A mean of ranks has more digits than the values that were stored.
        may_be_averaged = series.ranks is not None and bool(new_notes) and not traits.worst
        if name in self._float32_names and not may_be_averaged:
            series = replace(series, precision="float32")
        return replace(series, unit=unit)

    def _mixed_keys_error(self, name: str) -> Ambiguous:
        key_word = "step" if name in self._stepped else "label"
        field = self.source.step_field or self.row_selector.key_field or key_word
        return Ambiguous(
            f"'{name}' has values with a {key_word} and values without",
            f"To judge only the former, add 'METRIC_SOURCE: {{where: {{{field}: \"*\"}}}}'. {IN_ORDER_HINT}",
        )

    def _in_one_unit(self, name: str, logged: Logged) -> tuple[Logged, str | None]:
        """Return the values converted to one unit, and the name of that unit if they have any."""
        if not logged.units:
            return logged, None
        try:
            values, unit = to_most_common_unit(logged.values, logged.all_units(), self.traits_of(name).kind)
        except ValueError as error:
            raise Ambiguous(
                f"'{name}' has values in {error}, which measure different things",
                "Give each a name of its own, or keep one sort with 'where' in METRIC_SOURCE.",
            ) from None
        return replace(logged, values=values), unit

    def _apply_renames(self, series: Mapping[str, Series], notes: list[str]) -> dict[str, Series]:
        """Return the series under their new names. Appends to `notes` if one displaces another."""
        old_names: dict[str, str] = {}  # by new name
        for name in series:
            new_name = self.renamed(name)
            rival = old_names.setdefault(new_name, name)
            if rival == name or series[rival] == series[name]:
                continue
            if new_name not in (name, rival):
                raise bad_input(
                    f"'{rival}' and '{name}' are both renamed to '{new_name}'",
                    "Rename only one of them in METRIC_SOURCE.",
                    Position(self.file_name),
                )
            # The renamed metric displaces the one that had this name in the file.
            if rival == new_name:
                old_names[new_name] = name
            notes.append(
                f"'{old_names[new_name]}' is renamed to '{new_name}', whose own values were left out"
            )
        return {new_name: series[name] for new_name, name in old_names.items()}

    def _subject(self) -> dict[str, str]:
        """Return the fields that all rows share and that name what is measured, such as the benchmark."""
        tag_sets = []
        for logged in (*self._stepped.values(), *self._unkeyed.values()):
            for context in set(logged.contexts):
                tag_sets.append(set(context.tags))
        if not tag_sets:
            return {}

        subject = {}
        for field, value in sorted(set.intersection(*tag_sets)):
            short_name = field.lower().rpartition(".")[2]
            if _SUBJECT_FIELD.fullmatch(short_name) or role_of(field) in ("part", "size"):
                subject[field] = value
        return subject

    def _unjudged_not_finite_note(self) -> str:
        descriptions = []
        for name, key in self._unjudged_not_finite.items():
            if key is None:
                descriptions.append(f"'{name}'")
            else:
                descriptions.append(f"'{name}' {describe_keys([key])}")
        return f"NaN or infinity in what is not judged: {list_some(descriptions, 5)}"

    def _reader_warnings(self) -> list[str]:
        warnings = []
        for message, count in self._warning_counts.items():
            position = self._warning_positions[message] or self.file_name
            warning = f"{position}: {message}"
            if count > 1:
                warning += f" ({count:,} times)"
            warnings.append(warning)
        return warnings

    def _with_file_name(self, messages: Iterable[str]) -> tuple[str, ...]:
        return tuple(f"{self.file_name}: {message}" for message in messages)


def _append_logged(
    target: defaultdict[str, Logged], later: Mapping[str, Logged], context: RowContext
) -> None:
    """Append each metric of `later` to that of `target`, giving all its values this context."""
    for name, logged in later.items():
        contexts = []
        if context is not NO_CONTEXT:
            contexts = [context] * len(logged.values)
        target[name].extend(logged.keys, logged.values, contexts)


def _checked_key(name: str, key: object) -> Key | None:
    if key is None or isinstance(key, str):
        return key
    if isinstance(key, numbers.Integral):
        return int(key)
    raise TypeError(f"the key of {name!r} must be an int, a str or None, not {key!r}")


def _checked_value(name: object, value: object) -> float:
    """Return the value as a float. A text such as "nan" would otherwise pass for a finite value."""
    if not isinstance(name, str):
        raise TypeError(f"a metric's name must be a str, not {name!r}")
    if not isinstance(value, numbers.Real):
        raise TypeError(f"the value of {name!r} must be a number, not {value!r}")
    return float(value)
