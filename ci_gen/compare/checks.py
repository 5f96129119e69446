"""Reads from a model config which metrics a test measures, and by which rules they are judged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from ci_gen.base.errors import InputError, Position, Problem, bad_input, suggest
from ci_gen.base.scalars import INTEGER, NUMBER, as_texts, is_true
from ci_gen.base.text import matches
from ci_gen.base.yamlfile import position_of
from ci_gen.compare.kinds import MetricKind, derived_timing, kind_of
from ci_gen.compare.metric_source import read_metric_source
from ci_gen.compare.rules import (
    TOLERANCES,
    Better,
    Rule,
    Statistic,
    better_side,
    can_be_negative,
    merge_settings,
    rule_for,
)
from ci_gen.metrics.source import Source, Traits

DEFAULT_METRICS = ("lm loss", "num-zeros")
INFERENCE_METRICS = ("generated_tokens", "logprobs")

# The misspelling in the second one is Megatron-LM's.
_NONDETERMINISM_SWITCHES = ("NVTE_ALLOW_NONDETERMINISTIC_ALGO", "NON_DETERMINSTIC_RESULTS")

Settings = tuple[
    tuple[str, Any], ...
]  # fields of a Rule with their values, as pairs so that they can be hashed


@dataclass(frozen=True)
class Checks:
    """The metrics of a test, where to find them, and the settings that give each its rule."""

    metrics: tuple[str, ...] = DEFAULT_METRICS
    approximate: bool = False  # the test is not deterministic
    source: Source | None = None
    entries: tuple[tuple[str, Settings], ...] = ()  # a name or glob with its settings; later ones win
    speed_settings: Settings = ()  # for every time and throughput; the entries override them
    resume_shift: int = 0  # how much later than the uninterrupted run a resumed one numbers its steps

    @property
    def wanted(self) -> Source:
        """The source to read a run from, narrowed to these metrics."""
        source = self.source or Source()
        return replace(source, metrics=self.metrics, traits_of=cache(self._traits_of))

    def _traits_of(self, metric: str) -> Traits:
        """Return what the readers of logs need to know about a metric's rule."""
        rule = self.rule(metric)
        worst: Literal["highest", "lowest"] | None = None
        if not rule.kind.is_numerics:
            better = rule.better
            if better is Better.NEITHER:
                better = better_side(rule.kind)
            worst = "highest" if better is Better.LOWER else "lowest"
        return Traits(rule.kind.value, worst, can_be_negative(metric, rule.kind), rule.uses_statistic)

    def applies_between_jobs(self, metric: str) -> bool:
        """Return whether SAME_AS judges the metric. Speed and memory may differ, unless CHECKS names them."""
        is_named = any(pattern != "*" and matches(metric, pattern) for pattern, _ in self.entries)
        return is_named or self.rule(metric).kind.is_numerics

    def rule(self, metric: str) -> Rule:
        """Return the metric's rule: the defaults of its kind, overridden by each entry that matches it."""
        layers = [dict(settings) for pattern, settings in self.entries if matches(metric, pattern)]

        declared_kinds = [layer["kind"] for layer in layers if "kind" in layer]
        derivation = None
        if declared_kinds:
            kind = declared_kinds[-1]
        else:
            kind = kind_of(metric) or MetricKind.OTHER
            derivation = derived_timing(metric)
        if derivation:
            kind = MetricKind.TIME

        settings: dict[str, Any] = {}
        if kind.is_speed:
            settings.update(self.speed_settings)
        if derivation == "other":
            # It is as noisy as a time, but its better side is unknown and its total means nothing.
            settings.update(better=Better.NEITHER, max_total=None)
        for layer in layers:
            settings = merge_settings(settings, layer)
        return rule_for(kind, self.approximate, settings)


def read_checks(
    model_config: Mapping[str, Any], inherited: Sequence[Mapping[str, Any] | None] = ()
) -> Checks:
    """Return the checks that a model config asks for, or raise InputError if they contradict each other.

    `inherited` holds the CHECKS of the project, then of the recipe. Everything has passed the schema.
    """
    env = model_config.get("ENV_VARS") or {}
    own_checks = model_config.get("CHECKS") or {}
    if "DETERMINISTIC" in model_config:
        approximate = not is_true(model_config["DETERMINISTIC"])
    else:
        approximate = any(is_true(env.get(switch)) for switch in _NONDETERMINISM_SWITCHES)

    source = read_metric_source(model_config.get("METRIC_SOURCE"))
    entries: list[tuple[str, Settings]] = []
    for layer in (*inherited, own_checks):
        entries.extend(_read_entries(layer or {}))

    checks = Checks(
        metrics=_read_metric_names(model_config, own_checks),
        approximate=approximate,
        source=source,
        entries=tuple(entries),
        speed_settings=_read_speed_settings(model_config, env),
        resume_shift=int(model_config.get("RESUME_SHIFT") or 0),
    )
    if checks.entries:
        problems = [*_unused_rule_problems(checks, own_checks), *_bound_problems(checks, own_checks)]
        if problems:
            raise InputError(*problems)
    return checks


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _read_metric_names(model_config: Mapping[str, Any], own_checks: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the names under METRICS, or else the default ones and those that the test's CHECKS names."""
    if "METRICS" in model_config:
        names = as_texts(model_config["METRICS"])
    else:
        defaults = DEFAULT_METRICS
        if model_config.get("MODE") == "inference":
            defaults = INFERENCE_METRICS
        named_in_checks = [name for name in own_checks if not _is_glob(name)]
        names = (*defaults, *named_in_checks)
    return tuple(dict.fromkeys(map(str, names)))


def _read_entries(layer: Mapping[str, Any]) -> Iterator[tuple[str, Settings]]:
    """Yield the entries of one CHECKS block. Globs come first, so that a metric's own name wins."""
    globs = [pattern for pattern in layer if _is_glob(pattern)]
    names = [pattern for pattern in layer if not _is_glob(pattern)]
    for pattern in globs + names:
        entry = layer[pattern]
        settings = {str(key): _parse_setting(key, value) for key, value in entry.items()}
        if settings.get("statistic") is Statistic.PERCENTILE:
            settings["percentile"] = float(entry["statistic"].removeprefix("p"))
        if settings.get("exact") and TOLERANCES & settings.keys():
            raise bad_input(
                f"the rule for '{pattern}' is exact and has a tolerance",
                "Keep one of the two.",
                position_of(pattern),
            )
        yield str(pattern), tuple(sorted(settings.items()))


def _parse_setting(key: str, value: object) -> Any:
    """Convert the value of one key of a CHECKS entry to the type of that field of Rule."""
    text = str(value).strip()
    if key in ("exact", "noise_band", "golden"):
        return is_true(text)
    if key in ("warmup", "until", "last", "outliers"):
        return int(text)
    if key in ("rel_tol", "abs_tol", "min", "max", "max_total"):
        if text.endswith("%"):
            return float(text[:-1]) / 100
        return float(text)
    if key == "precision" and text != "full":
        return int(text)
    if key == "statistic":
        if text.startswith("p"):
            return Statistic.PERCENTILE
        return Statistic(text)
    if key == "kind":
        return MetricKind(text)
    if key == "better":
        return Better(text)
    return text


def _read_speed_settings(model_config: Mapping[str, Any], env: Mapping[str, Any]) -> Settings:
    """Return what TOLERANCE_PCT and THROUGHPUT_START_STEP set for every time and throughput."""
    settings: list[tuple[str, Any]] = []

    percent = model_config.get("TOLERANCE_PCT")
    if percent is not None:
        if not NUMBER.fullmatch(str(percent)) or float(percent) < 0:
            raise bad_input(
                f"TOLERANCE_PCT cannot be '{percent}'", "Give a percentage, such as 10.", position_of(percent)
            )
        settings.append(("rel_tol", float(percent) / 100))

    steps = env.get("THROUGHPUT_START_STEP")
    if steps is not None:
        if not INTEGER.fullmatch(str(steps)) or int(steps) < 0:
            raise bad_input(
                f"THROUGHPUT_START_STEP cannot be '{steps}'",
                "Give the number of warm-up steps.",
                position_of(steps),
            )
        settings.append(("warmup", int(steps)))
    return tuple(settings)


def _unused_rule_problems(checks: Checks, own_checks: Mapping[str, Any]) -> Iterator[Problem]:
    """Yield a problem for each entry of the test's own CHECKS that matches none of its metrics."""
    if not checks.metrics:
        return
    for pattern in own_checks:
        if not any(matches(metric, pattern) for metric in checks.metrics):
            yield Problem(
                f"CHECKS has a rule for '{pattern}', which METRICS does not list",
                f"{suggest(pattern, checks.metrics)} Add it to METRICS, or remove the rule.",
                position_of(pattern),
            )


def _bound_problems(checks: Checks, own_checks: Mapping[str, Any]) -> Iterator[Problem]:
    """Yield a problem for each metric whose bounds are missing although needed, or the wrong way round."""
    for metric in checks.metrics:
        rule = checks.rule(metric)
        position = _position_of_entry(metric, own_checks)
        if not rule.golden and not rule.has_bounds:
            yield Problem(f"'{metric}' has 'golden: false' and no bound", "Give it min or max.", position)
        if rule.min is not None and rule.max is not None and rule.min > rule.max:
            yield Problem(f"the min of '{metric}' is above its max", "Swap them.", position)


def _position_of_entry(metric: str, own_checks: Mapping[str, Any]) -> Position | None:
    """Return where the first entry that matches the metric stands in the model config."""
    for pattern in own_checks:
        if matches(metric, pattern):
            return position_of(pattern)
    return None
