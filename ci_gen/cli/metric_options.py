"""The options that choose metrics and their rules, for commands that read files instead of running jobs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ci_gen.base.errors import Position, bad_input
from ci_gen.compare.checks import Checks

metric_option = click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Use only this metric. Repeat the option to name several.",
)
model_config_option = click.option(
    "--model-config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the metrics, their rules and their source from this model_config.yaml.",
)
platform_option = click.option(
    "--platform", metavar="NAME", help="Use this platform's part of a baseline_values.json."
)


def checks_from_options(model_config: Path | None, metrics: Sequence[str]) -> Checks:
    """Return the checks that `--model-config` and `--metric` ask for.

    They name no metrics only if neither option is given.
    """
    if not model_config:
        return with_named_metrics(Checks(metrics=()), metrics)
    from ci_gen.plan.model_config import checks_from_file

    checks = with_named_metrics(checks_from_file(model_config), metrics)
    if not checks.metrics:
        raise bad_input(
            "METRICS is empty, so nothing would be compared",
            "List the metrics there, or name them with --metric.",
            Position.of(model_config),
        )
    return checks


def with_named_metrics(checks: Checks, metrics: Sequence[str]) -> Checks:
    """Return the checks with the metrics of `--metric` in place of their own, if the option was given."""
    if not metrics:
        return checks
    return replace(checks, metrics=tuple(dict.fromkeys(metrics)))
