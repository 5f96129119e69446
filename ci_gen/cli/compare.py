"""`ci-gen compare`: compares a run's metrics with a golden file, without a project."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from ci_gen.api.comparison import compare_by_checks
from ci_gen.base.records import to_json
from ci_gen.cli.metric_options import checks_from_options, metric_option, model_config_option, platform_option
from ci_gen.cli.output import emit, emit_json, format_option, warn
from ci_gen.reports.verdict_text import headline


@click.command("compare")
@click.argument("golden_path", metavar="GOLDEN", type=click.Path(path_type=Path))
@click.argument("actual_path", metavar="ACTUAL", type=click.Path(path_type=Path))
@metric_option
@model_config_option
@click.option(
    "--approximate",
    is_flag=True,
    help="Treat the test as nondeterministic, so that its values need not match exactly.",
)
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
    """Compare a run's metrics with a golden file. It exits with 0 if they pass, and with 1 if not.

    GOLDEN and ACTUAL are each a run's folder or a file. A file is recognised by its content: a golden's JSON,
    TensorBoard events, JSON Lines, CSV or a known trainer's log. 'ci-gen metrics' shows what is read from it.

    \b
    Example:
      ci-gen compare golden_values_dev.json out/tensorboard --metric 'lm loss'
    """
    checks = checks_from_options(model_config, metrics)
    if approximate:
        checks = replace(checks, approximate=True)
    comparison = compare_by_checks(golden_path, actual_path, checks, platform)

    if output_format == "json":
        data = {
            "passed": comparison.passed,
            "summary": headline(comparison.verdict),
            **to_json(comparison.verdict),
            "not_judged": comparison.not_judged,
        }
        emit_json(data)
    else:
        warn(comparison.warnings)
        emit(comparison.coloured_text())
    return 0 if comparison.passed else 1
