"""`ci-gen compare`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from ci_gen.api.comparison import compare_by_checks
from ci_gen.base.errors import Position, bad_input
from ci_gen.base.records import to_json
from ci_gen.cli.output import emit, emit_json, format_option, warn
from ci_gen.compare.checks import Checks
from ci_gen.reports.verdict_text import headline

metric_option = click.option(
    "--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric. Repeatable."
)
model_config_option = click.option(
    "--model-config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the metrics, their rules and their source from this model_config.yaml.",
)
platform_option = click.option(
    "--platform", metavar="NAME", help="The part of a baseline_values.json to use."
)


@click.command("compare")
@click.argument("golden_path", metavar="GOLDEN", type=click.Path(path_type=Path))
@click.argument("actual_path", metavar="ACTUAL", type=click.Path(path_type=Path))
@metric_option
@model_config_option
@click.option("--approximate", is_flag=True, help="The test allows nondeterminism.")
@platform_option
@format_option("terminal", "json")
def command(
    golden_path: Path,
    actual_path: Path,
    metrics: tuple[str, ...],
    model_config: Path | None,
    approximate: bool,
    platform: str | None,
    output_format: str,
) -> int:
    """Judge a run's metrics against a golden. Exits 0 if they pass and 1 if not.

    Each is a run's folder or a file, recognised by its content: a golden's JSON, TensorBoard events, JSON
    Lines, CSV or a known trainer's log. 'ci-gen metrics' shows what is read from it.

    \b
    Example:
      ci-gen compare golden_values_dev.json out/tensorboard --metric 'lm loss'
    """
    checks = chosen_checks(model_config, metrics)
    if approximate:
        checks = replace(checks, approximate=True)
    comparison = compare_by_checks(golden_path, actual_path, checks, platform)
    if output_format == "json":
        data = {"passed": comparison.passed, "summary": headline(comparison.verdict)}
        emit_json({**data, **to_json(comparison.verdict), "not_judged": comparison.not_judged})
    else:
        warn(comparison.warnings)
        emit(comparison.coloured_text())
    return 0 if comparison.passed else 1


def chosen_checks(model_config: Path | None, metrics: tuple[str, ...]) -> Checks:
    """Without metrics only if neither option names any."""
    checks = Checks(metrics=())
    if model_config:
        from ci_gen.plan.model_config import checks_from_file

        checks = checks_from_file(model_config)
        if not (metrics or checks.metrics):
            raise bad_input(
                "METRICS is empty, so nothing would be compared",
                "List the metrics there, or name them with --metric.",
                Position.of(model_config),
            )
    return replace(checks, metrics=tuple(dict.fromkeys(metrics)) or checks.metrics)
