"""`ci-gen golden calibrate`: makes a golden file from the files or folders of some runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ci_gen.base.errors import InputError, Position, Problem, Refusal, bad_input, shown
from ci_gen.base.files import write_atomic
from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import list_some
from ci_gen.cli.metric_options import checks_from_options, metric_option, model_config_option, platform_option
from ci_gen.cli.output import emit, warn
from ci_gen.compare.checks import Checks
from ci_gen.compare.window import judged_keys_of
from ci_gen.golden.previous import lock_folder
from ci_gen.golden.read import Golden, is_incidental, load_golden
from ci_gen.golden.refresh import refresh
from ci_gen.golden.write import link_warnings
from ci_gen.metrics.read import read_measurements, refuse_ambiguous
from ci_gen.metrics.series import Measurements, Series
from ci_gen.plan.case_files import is_golden_name
from ci_gen.reports.escaping import one_line
from ci_gen.reports.verdict_text import align_table

_MAX_LEFT_OUT_SHOWN = 5


@click.command("calibrate")
@click.argument("paths", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--output-path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the golden to this file.",
)
@metric_option
@model_config_option
@platform_option
@click.option(
    "--force",
    is_flag=True,
    help="Replace the output file even if it is not a golden, or has more steps or metrics than the runs.",
)
def command(
    paths: tuple[Path, ...],
    output_path: Path,
    metrics: tuple[str, ...],
    model_config: Path | None,
    platform: str | None,
    force: bool,
) -> int:
    """Make a golden file from one or more runs of a test.

    A RUN is any file or folder that 'ci-gen compare' reads. From two or more runs, each metric also gets a
    noise band, which is how far a later run may differ. Five runs give a band half as wide as two do.

    \b
    Example:
      ci-gen golden calibrate out/1 out/2 out/3 --output-path golden_values_dev.json
    """
    distinct_paths = {path.resolve() for path in paths}
    if len(distinct_paths) < len(paths):
        raise bad_input("measuring noise takes different runs, each named once", "Run the test again.")
    if not force and not _is_safe_to_replace(output_path, paths):
        hint = "Name another, or use --force."
        raise Refusal(Problem("this file is a run, or no golden", hint, Position.of(output_path)))

    checks = replace(checks_from_options(model_config, metrics), approximate=True)
    runs = _read_runs(paths, checks, platform)
    left_out = []
    if not checks.metrics:
        checks = replace(checks, metrics=_default_metrics(runs, checks))
        left_out = [name for name in _logged_metrics(runs) if name not in checks.metrics]

    run_names = [shown(path) for path in paths]
    origin = {"by": "ci-gen golden calibrate"}
    with lock_folder(output_path.parent):
        refreshed = refresh(output_path, runs, checks, origin, platform, force=force, names=run_names)
        warnings = (*refreshed.warnings, *link_warnings(output_path))
        write_atomic(output_path, refreshed.text)

    warn(warnings)
    emit(f"Wrote {shown(output_path)} from {counted(len(runs), 'run')}.")
    for line in _noise_table(refreshed.new, checks):
        emit(f"  {line}")
    for text in refreshed.notes:
        emit(f"  {one_line(text)}")
    if left_out:
        emit(f"  Left out, unless named with --metric: {one_line(list_some(left_out, _MAX_LEFT_OUT_SHOWN))}")
    return 0


def _is_safe_to_replace(path: Path, run_paths: Sequence[Path]) -> bool:
    """Say whether writing a golden to the path would destroy nothing but an older golden."""
    if is_golden_name(path.name):
        return True
    if not path.is_file() or path.stat().st_size == 0:
        return True
    if path.resolve() in {run_path.resolve() for run_path in run_paths}:
        return False
    try:
        # A run's file can be loaded as a golden too, but only by converting it.
        return not load_golden(path).is_converted
    except InputError:
        return False


def _read_runs(paths: Sequence[Path], checks: Checks, platform: str | None) -> list[Measurements]:
    """Read each run and print its warnings. Raise if one is ambiguous, or gives no metric to choose from."""
    runs = [read_measurements(path, checks.wanted, platform) for path in paths]
    for path, run in zip(paths, runs, strict=True):
        refuse_ambiguous(run)
        warn(run.warnings)
        if not run and not checks.metrics:
            raise bad_input("found no metrics", "Check that the run logged any.", Position.of(path))
    return runs


def _logged_metrics(runs: Sequence[Measurements]) -> dict[str, Series]:
    """Return each metric that has values, with its series in the last run that has it."""
    logged = {}
    for run in runs:
        for name, series in run.series.items():
            if series.values:
                logged[name] = series
    return logged


def _default_metrics(runs: Sequence[Measurements], checks: Checks) -> tuple[str, ...]:
    """Return the metrics that go into the golden if the user names none.

    Metrics with no value after their warm-up are left out, and then those whose names mark them as
    incidental. Either step is skipped if it would leave nothing.
    """
    logged = _logged_metrics(runs)
    usable = [name for name, series in logged.items() if judged_keys_of(series, checks.rule(name))]
    if not usable:
        usable = list(logged)
    essential = [name for name in usable if not is_incidental(name)]
    return tuple(essential or usable)


def _noise_table(golden: Golden, checks: Checks) -> list[str]:
    """Return the lines of a table with each metric's kind and the range of its noise band's widths."""
    rows = [["metric", "kind", "noise band", "steady shift"]]
    for name in checks.metrics:
        band = golden.band(name)
        widths = "none"
        shift = ""
        if band:
            narrowest = percent(min(band.widths.values()))
            widest = percent(max(band.widths.values()))
            widths = narrowest
            if widest != narrowest:
                widths += f" to {widest}"
            if band.shift:
                shift = percent(band.shift)
        rows.append([one_line(name), checks.rule(name).kind.value, widths, shift])
    return align_table(rows, left=(0, 1))
