"""`ci-gen golden calibrate`."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

import click

from ci_gen.base.errors import InputError, Position, Problem, Refusal, bad_input, shown
from ci_gen.base.files import write_atomic
from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import some
from ci_gen.cli.compare import chosen_checks, metric_option, model_config_option, platform_option
from ci_gen.cli.output import emit, warn
from ci_gen.compare.window import window
from ci_gen.golden.previous import locked
from ci_gen.golden.read import is_incidental, load_golden
from ci_gen.golden.refresh import refresh
from ci_gen.golden.write import link_warnings
from ci_gen.metrics.read import read_measurements, refuse_ambiguous
from ci_gen.plan.case_files import is_golden_name
from ci_gen.reports.escaping import one_line
from ci_gen.reports.verdict_text import aligned


@click.command("calibrate")
@click.argument("paths", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--output-path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The golden to write.",
)
@metric_option
@model_config_option
@platform_option
@click.option("--force", is_flag=True, help="Replace a golden with more steps or metrics, or another file.")
def command(
    paths: tuple[Path, ...],
    output_path: Path,
    metrics: tuple[str, ...],
    model_config: Path | None,
    platform: str | None,
    force: bool,
) -> int:
    """Make a golden file from runs of one test, with noise bands if there are two or more.

    A RUN is anything that 'ci-gen compare' reads. Five runs give a band half as wide as two do.

    \b
    Example:
      ci-gen golden calibrate out/1 out/2 out/3 --output-path golden_values_dev.json
    """
    if len({path.resolve() for path in paths}) < len(paths):
        raise bad_input("measuring noise takes different runs, each named once", "Run the test again.")
    _check_output(output_path, paths, force)
    checks = replace(chosen_checks(model_config, metrics), approximate=True)
    runs = [read_measurements(path, checks.wanted, platform) for path in paths]
    for path, run in zip(paths, runs, strict=True):
        refuse_ambiguous(run)
        warn(run.warnings)
        if not run and not checks.metrics:
            raise bad_input("found no metrics", "Check that the run logged any.", Position.of(path))
    left_out = []
    if not checks.metrics:
        logged = (item for run in runs for item in run.series.items() if item[1].values)
        # One that nobody asked for is left out if it has no value after its warm-up.
        judged = {name: bool(window(series, checks.rule(name))) for name, series in logged}
        found = [name for name in judged if judged[name]] or list(judged)
        checks = replace(
            checks, metrics=tuple(name for name in found if not is_incidental(name)) or tuple(found)
        )
        left_out = [name for name in judged if name not in checks.metrics]
    names = [shown(path) for path in paths]
    origin = {"by": "ci-gen golden calibrate"}
    with locked(output_path.parent):
        refreshed = refresh(output_path, runs, checks, origin, platform, force=force, names=names)
        warnings = (*refreshed.warnings, *link_warnings(output_path))
        write_atomic(output_path, refreshed.text)

    warn(warnings)
    golden = refreshed.new
    rows = [["metric", "kind", "noise band", "steady shift"]]
    for name in checks.metrics:
        band = golden.band(name)
        ends = dict.fromkeys(percent(pick(band.widths.values())) for pick in (min, max)) if band else ["none"]
        shift = percent(band.shift) if band and band.shift else ""
        rows.append([one_line(name), checks.rule(name).kind.value, " to ".join(ends), shift])
    emit(f"Wrote {shown(output_path)} from {counted(len(runs), 'run')}.")
    emit("\n".join(f"  {line}" for line in (*aligned(rows, (0, 1)), *map(one_line, refreshed.notes))))
    if left_out:
        emit(f"  Left out, unless named with --metric: {one_line(some(left_out, 5))}")
    return 0


def _check_output(path: Path, runs: tuple[Path, ...], force: bool) -> None:
    if force or is_golden_name(path.name) or not (path.is_file() and path.stat().st_size):
        return
    if path.resolve() not in {run.resolve() for run in runs}:
        with contextlib.suppress(InputError):
            if not load_golden(path).is_converted:
                return
    raise Refusal(
        Problem("this file is a run, or no golden", "Name another, or use --force.", Position.of(path))
    )
