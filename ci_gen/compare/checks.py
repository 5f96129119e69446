"""What a test measures, where that is found, and by which rules it is judged."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from pathlib import PurePosixPath
from typing import Any, Literal

from ci_gen.base.errors import InputError, Problem, bad_input, suggest
from ci_gen.base.scalars import INTEGER, NUMBER, as_texts, is_true
from ci_gen.base.text import matches
from ci_gen.base.yamlfile import position_of
from ci_gen.compare.kinds import MetricKind, derived_timing, kind_of
from ci_gen.compare.rules import (
    TOLERANCES,
    Better,
    Rule,
    Statistic,
    better_side,
    can_be_negative,
    overlaid,
    rule_for,
)
from ci_gen.metrics.source import Source, Traits

DEFAULT_METRICS = ("lm loss", "num-zeros")
INFERENCE_METRICS = ("generated_tokens", "logprobs")

# Megatron-LM spells the second one so.
_NONDETERMINISM_SWITCHES = ("NVTE_ALLOW_NONDETERMINISTIC_ALGO", "NON_DETERMINSTIC_RESULTS")

Settings = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Checks:
    metrics: tuple[str, ...] = DEFAULT_METRICS
    approximate: bool = False
    source: Source | None = None
    entries: tuple[tuple[str, Settings], ...] = ()  # a name or glob with its settings; later ones win
    speed_settings: Settings = ()  # for every time and throughput, before the entries
    resume_shift: int = 0  # how much later than the uninterrupted run a resumed one numbers its steps

    @property
    def wanted(self) -> Source:
        """What to read of a run."""
        return replace(self.source or Source(), metrics=self.metrics, traits_of=cache(self._traits_of))

    def _traits_of(self, metric: str) -> Traits:
        rule = self.rule(metric)
        worst: Literal["highest", "lowest"] | None = None
        if not rule.kind.is_numerics:
            better = better_side(rule.kind) if rule.better is Better.NEITHER else rule.better
            worst = "highest" if better is Better.LOWER else "lowest"
        return Traits(rule.kind.value, worst, can_be_negative(metric, rule.kind), rule.is_pooled)

    def applies_between_jobs(self, metric: str) -> bool:
        """Say whether SAME_AS compares the metric. Speed and memory may differ, unless CHECKS names them."""
        is_named = any(pattern != "*" and matches(metric, pattern) for pattern, _ in self.entries)
        return is_named or self.rule(metric).kind.is_numerics

    def rule(self, metric: str) -> Rule:
        layers = [dict(settings) for pattern, settings in self.entries if matches(metric, pattern)]
        kinds = [layer["kind"] for layer in layers if "kind" in layer]
        kind = kinds[-1] if kinds else kind_of(metric) or MetricKind.OTHER
        derived = None if kinds else derived_timing(metric)
        if derived:
            kind = MetricKind.TIME
        lowest = dict(self.speed_settings) if kind.is_speed else {}
        if derived == "other":
            lowest |= {"better": Better.NEITHER, "max_total": None}
        return rule_for(kind, self.approximate, reduce(overlaid, layers, lowest))


def read_checks(
    model_config: Mapping[str, Any], inherited: Sequence[Mapping[str, Any] | None] = ()
) -> Checks:
    """`inherited` holds the CHECKS of the project, then of the recipe. Everything has passed the schema."""
    env = model_config.get("ENV_VARS") or {}
    own = model_config.get("CHECKS") or {}
    if "DETERMINISTIC" in model_config:
        approximate = not is_true(model_config["DETERMINISTIC"])
    else:
        approximate = any(is_true(env.get(switch)) for switch in _NONDETERMINISM_SWITCHES)
    checks = Checks(
        metrics=_metrics(model_config, own),
        approximate=approximate,
        source=_source(model_config.get("METRIC_SOURCE")),
        entries=tuple(entry for layer in (*inherited, own) for entry in _entries(layer or {})),
        speed_settings=tuple(_speed_settings(model_config, env)),
        resume_shift=int(model_config.get("RESUME_SHIFT") or 0),
    )
    if checks.entries and (problems := list(_contradictions(checks, own))):
        raise InputError(*problems)
    return checks


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _metrics(model_config: Mapping[str, Any], own: Mapping[str, Any]) -> tuple[str, ...]:
    if "METRICS" in model_config:
        names = as_texts(model_config["METRICS"])
    else:
        usual = INFERENCE_METRICS if model_config.get("MODE") == "inference" else DEFAULT_METRICS
        names = (*usual, *(name for name in own if not _is_glob(name)))
    return tuple(dict.fromkeys(map(str, names)))


def _entries(layer: Mapping[str, Any]) -> Iterator[tuple[str, Settings]]:
    """Globs first, so that within one file a metric's own name wins."""
    for pattern in sorted(layer, key=lambda pattern: not _is_glob(pattern)):
        settings = {str(key): _setting(key, text) for key, text in layer[pattern].items()}
        if settings.get("statistic") is Statistic.PERCENTILE:
            settings["percentile"] = float(layer[pattern]["statistic"][1:])
        if settings.get("exact") and TOLERANCES & settings.keys():
            raise bad_input(
                f"the rule for '{pattern}' is exact and has a tolerance",
                "Keep one of the two.",
                position_of(pattern),
            )
        yield str(pattern), tuple(sorted(settings.items()))


def _setting(key: str, value: object) -> Any:
    text = str(value).strip()
    if key in ("exact", "noise_band", "golden"):
        return is_true(text)
    if key in ("warmup", "until", "last", "outliers") or (key == "precision" and text != "full"):
        return int(text)
    if key == "statistic" and text.startswith("p"):
        return Statistic.PERCENTILE
    if key in ("rel_tol", "abs_tol", "min", "max", "max_total"):
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    return {"kind": MetricKind, "better": Better, "statistic": Statistic}.get(key, str)(text)


def _speed_settings(model_config: Mapping[str, Any], env: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if (percent := model_config.get("TOLERANCE_PCT")) is not None:
        if not NUMBER.fullmatch(str(percent)) or float(percent) < 0:
            raise bad_input(
                f"TOLERANCE_PCT cannot be '{percent}'", "Give a percentage, such as 10.", position_of(percent)
            )
        yield "rel_tol", float(percent) / 100
    if (steps := env.get("THROUGHPUT_START_STEP")) is not None:
        if not INTEGER.fullmatch(str(steps)) or int(steps) < 0:
            raise bad_input(
                f"THROUGHPUT_START_STEP cannot be '{steps}'",
                "Give the number of warm-up steps.",
                position_of(steps),
            )
        yield "warmup", int(steps)


def _contradictions(checks: Checks, own: Mapping[str, Any]) -> Iterator[Problem]:
    for pattern in own:
        if checks.metrics and not any(matches(metric, pattern) for metric in checks.metrics):
            yield Problem(
                f"CHECKS has a rule for '{pattern}', which METRICS does not list",
                f"{suggest(pattern, checks.metrics)} Add it to METRICS, or remove the rule.",
                position_of(pattern),
            )
    for metric in checks.metrics:
        rule = checks.rule(metric)
        position = next((position_of(pattern) for pattern in own if matches(metric, pattern)), None)
        if not rule.golden and rule.min is None and rule.max is None:
            yield Problem(f"'{metric}' has 'golden: false' and no bound", "Give it min or max.", position)
        if rule.min is not None and rule.max is not None and rule.min > rule.max:
            yield Problem(f"the min of '{metric}' is above its max", "Swap them.", position)


def _source(settings: Mapping[str, Any] | None) -> Source | None:
    if not settings:
        return None
    path, form, patterns = settings.get("path"), settings.get("format"), as_texts(settings.get("pattern"))
    if path and (path.startswith(("/", "$")) or ".." in PurePosixPath(path).parts):
        raise bad_input(
            f"the path '{path}' is not inside the run's output folder",
            "Write the file under $OUTPUT_PATH, and give its path from there.",
            position_of(path),
        )
    if path and any("**" in part != "**" for part in PurePosixPath(path).parts):
        raise bad_input("'**' must be a whole part of the path", "Write '**/*.log'.", position_of(path))
    if form and patterns:
        raise bad_input("METRIC_SOURCE has a format and a pattern", "Keep one of the two.", position_of(form))
    rename = {str(old): str(new) for old, new in (settings.get("rename") or {}).items()}
    # Renaming a field to the step or the label is a natural way to name it as that.
    as_key = {new: old for old, new in rename.items() if new in ("step", "label")}
    step = settings.get("step") or as_key.get("step")
    labels = as_texts(settings.get("label") or as_key.get("label"))
    where = settings.get("where") or {}
    source = Source(
        format=str(form) if form else None,
        path=str(path) if path else None,
        patterns=tuple(map(str, patterns)),
        rename=tuple((old, new) for old, new in rename.items() if new not in as_key),
        step=str(step) if step else None,
        label=tuple(map(str, labels)),
        where=tuple((str(name), tuple(map(str, as_texts(values)))) for name, values in where.items()),
    )
    if form and source.fields and form not in ("jsonl", "json", "csv", "trainer_state"):
        raise bad_input(
            f"the format '{form}' has no field '{source.fields[0]}'",
            "Take 'step', 'label' and 'where' out, or read the file with a pattern.",
            position_of(form),
        )
    _check_patterns(patterns, source)
    return source


def _check_patterns(patterns: Sequence[str], source: Source) -> None:
    hint = r"Name a group for each metric, as in 'step (?P<step>\d+): loss (?P<loss>\S+)'."
    groups: set[str] = set()
    for pattern in patterns:
        try:
            own = re.compile(pattern).groupindex
        except (re.error, RecursionError, OverflowError) as error:
            raise bad_input(f"the pattern is invalid: {error}", hint, position_of(pattern)) from None
        if not own:
            raise bad_input("the pattern captures no metric", hint, position_of(pattern))
        groups.update(own)
    if patterns and not groups - {"step", "label", *source.fields}:
        raise bad_input("the pattern captures no metric", hint, position_of(patterns[0]))
