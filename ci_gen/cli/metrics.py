"""`ci-gen metrics`."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ci_gen.base.errors import InputError, Position, bad_input, closest, shown
from ci_gen.base.scalars import counted
from ci_gen.base.text import some
from ci_gen.cli.compare import metric_option, model_config_option, platform_option
from ci_gen.cli.output import emit, emit_json, format_option
from ci_gen.compare.checks import Checks, read_checks
from ci_gen.compare.wording import rule_words
from ci_gen.golden.read import Golden, load_golden, rules_in_words
from ci_gen.metrics.read import read_each_place, read_measurements, sentence
from ci_gen.metrics.series import Measurements, Series, Value, is_finite
from ci_gen.metrics.source import Source
from ci_gen.reports.escaping import one_line, printable
from ci_gen.reports.verdict_text import aligned

Runs = dict[str, Measurements | str]  # for each run's title, its values or why they cannot be read
Reader = Callable[[Checks], Runs]

_UNJUDGED_SHOWN = 40


@click.command("metrics")
@click.argument("path", type=click.Path(path_type=Path))
@metric_option
@model_config_option
@click.option(
    "--pattern", "patterns", multiple=True, metavar="REGEX", help="Try this pattern on a log. Repeatable."
)
@platform_option
@format_option("terminal", "json")
def command(
    path: Path,
    metrics: tuple[str, ...],
    model_config: Path | None,
    patterns: tuple[str, ...],
    platform: str | None,
    output_format: str,
) -> int:
    """Show what ci-gen reads from a file, a run's folder or a job's results, and each metric's rule.

    A job is named by its folder or its id, and is read with its model config as that is now.
    Exits 2 if there is nothing to read.

    \b
    Examples:
      ci-gen metrics results/gpt.tiny.dev.dgx_h100
      ci-gen metrics train.log --pattern 'step (?P<step>\\d+): loss (?P<loss>\\S+)'
    """
    checks, read, golden = _job_reader(path) or (Checks(metrics=()), _path_reader(path, platform), None)
    if model_config:
        from ci_gen.plan.model_config import checks_from_file

        checks = checks_from_file(model_config)
    if patterns:
        given = read_checks({"METRIC_SOURCE": {"pattern": list(patterns)}}).wanted
        checks = replace(
            checks, source=replace(checks.source or Source(), format=None, path=None, patterns=given.patterns)
        )
    checks = replace(checks, metrics=tuple(dict.fromkeys(metrics)) or checks.metrics)
    runs, whole = read(checks), {}
    if checks.metrics and not metrics:
        with contextlib.suppress(InputError):
            whole = read(replace(checks, metrics=()))
    rules = rules_in_words(golden, checks)
    described = [_described(title, run, whole.get(title), checks, rules) for title, run in runs.items()]
    if output_format == "json":
        emit_json({"runs": described})
    else:
        emit("\n\n".join("\n".join(map(printable, _lines(run))) for run in described))
    return 0 if all(run["metrics"] or run["others"] for run in described) else 2


def _path_reader(path: Path, platform: str | None) -> Reader:
    def read(checks: Checks) -> Runs:
        try:
            return {shown(path): read_measurements(path, checks.wanted, platform)}
        except InputError as error:
            places = read_each_place(path, checks.wanted) if path.is_dir() else {}
            if not places:
                raise
            return {
                **{shown(place): run for place, run in places.items()},
                f"{shown(path)}/": sentence(error),
            }

    return read


def _job_reader(path: Path) -> tuple[Checks, Reader, Golden | None] | None:
    """None unless the path is a job's id, its folder, one of its attempts, or an attempt's output."""
    attempt = path.absolute().parent if path.name == "output" else path.absolute()
    is_attempt = bool(re.fullmatch(r"attempt-[0-9]+", attempt.name)) and attempt.is_dir()
    folder = attempt.parent if is_attempt else path
    is_job = is_attempt or (folder / "result.json").exists() or (folder / "attempt-1").is_dir()
    if not is_job and (path.exists() or len(path.parts) < 4):
        if jobs := sorted(path.glob("*/result.json")):
            hint = f"Name one job's folder, such as {shown(jobs[0].parent)}."
            raise bad_input(f"it holds the results of {counted(len(jobs), 'job')}", hint, Position.of(path))
        return None

    from ci_gen.judge.output import read_attempt
    from ci_gen.plan.case_files import find_golden
    from ci_gen.plan.case_loader import Cases
    from ci_gen.plan.project import load_project
    from ci_gen.plan.selection import Selection, select
    from ci_gen.results.folder import JobFolder

    try:
        project = load_project(Path.cwd())
        rows = select(project, Selection(ids=() if is_job else (path.as_posix(),)))
    except InputError:
        if is_job:
            raise
        return None  # no job's id, so a file that is not there
    results = JobFolder(folder) if is_job else JobFolder.of(project.config.results, rows[0].id)
    result = results.last_result()
    name = results.path.absolute().name
    rows = [row for row in rows if JobFolder.of(results.path.parent, row.id).path.name == name]
    if not rows:
        hint = "Run this in its project, or name a run's folder below it."
        raise bad_input("no job of this project has these results", hint, Position.of(folder))
    job = next((row for row in rows if result and row.scope == result.scope), rows[0])
    job = replace(job, n_repeat=result.n_repeat) if result else job
    case = Cases(project.config).of(job)
    attempts = [attempt] if is_attempt else results.path.glob("attempt-[0-9]*")
    output = max(attempts, key=lambda one: (len(one.name), one.name), default=results.attempt(1)) / "output"

    def read(checks: Checks) -> Runs:
        runs: Runs = {}
        for repeat in read_attempt(job, replace(case, checks=checks), output):
            for run, ending in ((repeat.full, ""), (repeat.resumed, ", resumed")):
                if run:
                    runs[f"{job.id}, repeat {repeat.number}{ending}"] = run.unreadable or run.values
        if not runs:
            hint = f"Run it with 'ci-gen launch {job.id}'. Its candidate-N.json files can be named too."
            raise bad_input("no run of the job has left its files here", hint, Position.of(results.path))
        return runs

    golden = None
    with contextlib.suppress(InputError):  # it only lends its noise bands to the rules
        if found := find_golden(job, case.folder, project.config.clusters[job.platform.cluster]):
            golden = load_golden(found, job.platform.name)
    return case.checks, read, golden


def _described(
    title: str,
    run: Measurements | str,
    whole: Measurements | str | None,
    checks: Checks,
    rules: dict[str, str],
) -> dict[str, Any]:
    """`whole` also has the metrics that are not judged."""
    error, run = (run, Measurements()) if isinstance(run, str) else (None, run)
    whole = whole if isinstance(whole, Measurements) and not error else run
    judged = {name: run for name, series in run.series.items() if series.values}
    homes = judged | {name: whole for name, one in whole.series.items() if one.values and name not in judged}
    metrics = [
        {
            "name": name,
            "judged": name in judged,
            "source": ", ".join(home.sources.get(name, ())),
            **_extent(home.series[name]),
            "unit": home.series[name].unit,
            "kind": checks.rule(name).kind.value,
            "rule": rules.get(name) or rule_words(checks.rule(name)),
        }
        for name, home in homes.items()
    ]
    return {
        "run": title,
        "error": error,
        "metrics": metrics,
        "missing": [] if error else [name for name in checks.metrics if name not in judged],
        "others": [name for name in dict.fromkeys((*run.others, *whole.others)) if name not in homes],
        "warnings": list(run.warnings),
        "skipped": list(dict.fromkeys((*run.skipped, *whole.skipped))),
        "hints": list(dict.fromkeys((*run.hints, *_settings_needed(whole)))),
    }


def _settings_needed(run: Measurements) -> Iterator[str]:
    """Say why metrics cannot be judged as they are, once for each cause."""
    by_hint: dict[str, list[str]] = {}
    for name, problem in run.ambiguous.items():
        by_hint.setdefault(problem.hint.replace(f"/{name}'", ""), []).append(name)
    for first, *others in by_hint.values():
        likewise = f" The same goes for {some(others, 5)}." if others else ""
        yield sentence(InputError(run.ambiguous[first])) + likewise


def _extent(series: Series) -> dict[str, Any]:
    first, last = next(iter(series.values)), list(series.values)[-1]
    return {
        "keyed_by": "label" if series.is_labelled else "position" if series.sampling else "step",
        "count": len(series.values),
        "first_step": first,
        "last_step": last,
        "first": _plain(series.values[first]),
        "last": _plain(series.values[last]),
        "not_finite_at": next((key for key, value in series.values.items() if not is_finite(value)), None),
    }


def _plain(value: Value) -> float | str:
    if isinstance(value, (int, float)):
        return value if math.isfinite(value) else str(value)
    return value[:20] if isinstance(value, str) else counted(len(value), "item")


def _lines(run: dict[str, Any]) -> Iterator[str]:
    judged = [metric for metric in run["metrics"] if metric["judged"]]
    unjudged = [metric for metric in run["metrics"] if not metric["judged"]]
    listed = judged + unjudged[:_UNJUDGED_SHOWN]
    yield one_line(run["run"])
    for source in dict.fromkeys(metric["source"] for metric in listed):
        rows = [_row(metric) for metric in listed if metric["source"] == source]
        yield f"  from {source}"
        table = aligned([("metric", "steps", "values", "first", "last", "rule"), *rows], left=(0, 1, 5))
        yield from (f"    {line}" for line in table)
    others = [*(metric["name"] for metric in unjudged[_UNJUDGED_SHOWN:]), *run["others"]]
    if others:
        yield f"  also there: {one_line(some(others, 20))}"
    if run["error"]:
        yield f"  cannot be read: {run['error']}"
    elif not (listed or others):
        yield "  no metrics were read"
    known = [*(metric["name"] for metric in run["metrics"]), *run["others"]]
    for name in run["missing"]:
        nearest = closest(name, known)
        yield f"  missing: {one_line(name)}" + (f". Did you mean '{one_line(nearest)}'?" if nearest else "")
    for word in ("skipped", "warnings", "hints"):
        yield from (f"  {word.removesuffix('s')}: {text}" for text in run[word])


def _row(metric: dict[str, Any]) -> tuple[str, ...]:
    first, last, bad = metric["first_step"], metric["last_step"], metric["not_finite_at"]
    steps = str(first) if first == last else f"{first} to {last}"
    if metric["keyed_by"] != "step" and first != last:
        steps = f"by {metric['keyed_by']}"
    values = (
        f"{end:.7g}" if isinstance(end, float) else str(end) for end in (metric["first"], metric["last"])
    )
    rule = metric["rule"] if metric["judged"] else "not judged"
    if bad is not None:
        rule += f"; not finite at {bad}"
    name = f"{metric['name']} ({metric['unit']})" if metric["unit"] else metric["name"]
    return tuple(map(one_line, (name, steps, f"{metric['count']:,}", *values, rule)))
