"""`ci-gen compare`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from ci_gen.base.errors import Position, bad_input, suggest
from ci_gen.base.records import to_json
from ci_gen.base.text import some
from ci_gen.cli.output import emit, emit_json, format_option, warn
from ci_gen.compare.checks import Checks
from ci_gen.compare.runs import compare
from ci_gen.compare.verdict import Verdict
from ci_gen.golden.read import known_metrics, load_golden
from ci_gen.metrics.formats.columns import UNNAMED
from ci_gen.metrics.read import read_measurements
from ci_gen.reports.escaping import one_line, printable
from ci_gen.reports.verdict_text import failure_lines, headline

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
    golden = load_golden(golden_path, platform, checks.wanted)
    checks = replace(
        checks, metrics=checks.metrics or known_metrics(golden), approximate=approximate or checks.approximate
    )
    run = read_measurements(actual_path, checks.wanted, platform)
    if golden.metric_names == (UNNAMED,) and UNNAMED in checks.metrics and UNNAMED not in run.series:
        hint = f"Name it with --metric. {suggest(UNNAMED, run.others, 'The run has')}"
        raise bad_input("the file does not say which metric it holds", hint, Position.of(golden_path))
    verdict = compare(golden.reference(checks.metrics), run, checks)
    left_out = (
        []
        if metrics or model_config
        else [name for name in golden.metric_names if name not in checks.metrics]
    )
    if output_format == "json":
        emit_json(
            {
                "passed": verdict.passed,
                "summary": headline(verdict),
                **to_json(verdict),
                "not_judged": left_out,
            }
        )
    else:
        warn(verdict.notes)
        emit("\n".join(_lines(verdict, left_out)))
    return 0 if verdict.passed else 1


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


def _lines(verdict: Verdict, left_out: list[str]) -> list[str]:
    lines = []
    for metric in sorted(verdict.metrics, key=lambda metric: not metric.passed):
        word = (
            click.style("passed", fg="green") if metric.passed else click.style("FAILED", fg="red", bold=True)
        )
        lines.append(
            f"{word} {one_line(metric.metric + ' ' + metric.summary)}"
            + (f" ({metric.kind_and_rule})" if metric.rule else "")
        )
        lines += [f"    {printable(line)}" for line in (*failure_lines(metric), *metric.notes)]
    if left_out:
        lines.append(f"Not judged, unless named with --metric: {one_line(some(left_out, 5))}")
    return lines
