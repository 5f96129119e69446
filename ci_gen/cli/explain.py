"""`ci-gen explain`: says what differs between two versions of a job."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import replace

import click

from ci_gen.base import git
from ci_gen.base.errors import InputError, Interrupted, shown
from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some
from ci_gen.cli.options import run_options_hiding
from ci_gen.cli.output import emit, emit_json, format_option, note
from ci_gen.cli.progress import SlowRunStatuses
from ci_gen.cli.selection import choose_runnable_job, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.explain.output import answer_json, answer_lines, heading
from ci_gen.explain.question import ExplainQuestion, answer_question
from ci_gen.explain.runs import CodeVersion, TracingRunner
from ci_gen.explain.search import Explanation, Subject
from ci_gen.explain.versions import default_good_version, named_version
from ci_gen.golden.read import Golden
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.resolve import read_golden_of
from ci_gen.plan.config import Config
from ci_gen.plan.options import RunOptions
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.spec import JobSpec
from ci_gen.reports.escaping import indented_line
from ci_gen.results.environment import Environment, environment_changes
from ci_gen.results.folder import JobFolder

_MAX_ENVIRONMENT_CHANGES_SHOWN = 6


@click.command("explain")
@click.argument("job_id", metavar="ID")
@click.option(
    "--good",
    metavar="REV",
    help="Compare with this version. The default is the commit that the golden was recorded at, "
    "or else the merge base.",
)
@click.option("--bad", metavar="REV", help="Explain this version. The default is the working tree.")
@click.option("--hunks", is_flag=True, help="Also find the hunks of the diff that cause the difference.")
@click.option("--scope", default="", metavar="NAME", help="Use the settings that the job has in this scope.")
@run_options_hiding("n_repeat", "fail_fast", "no_reuse", "record_checkpoints", "run_name")
@format_option("terminal", "json")
def command(
    job_id: str,
    good: str | None,
    bad: str | None,
    hunks: bool,
    scope: str,
    options: RunOptions,
    output_format: str,
) -> int:
    """Say what differs between two versions of a job, down to the first tensor.

    It runs the job at a good and a bad version of the code, and compares what the two compute. It exits with
    0 if it finds a difference, and with 1 if not.

    \b
    Examples:
      ci-gen explain gpt/tiny/dev/dgx_h100
      ci-gen explain gpt/tiny/dev/dgx_h100 --good main --hunks
    """
    project = open_project()
    config = project.config
    single_run_options = replace(options, n_repeat=1, against="", fail_fast=False)
    job = choose_runnable_job(project, job_id, scope, single_run_options)
    spec = Resolver(project).resolve(job, single_run_options)
    golden = _readable_golden(spec)
    question = _make_question(config, spec, golden, good=good, bad=bad, against=options.against, hunks=hunks)

    folder_name = JobFolder.of(config.results, job.id).path.name
    folder = config.results / ".explain" / folder_name
    with stop_on_signals() as stop, contextlib.closing(SlowRunStatuses(note)) as statuses:
        runner = TracingRunner(
            job,
            project,
            take_snapshot(config),
            single_run_options,
            folder,
            stop.event,
            statuses.print_result,
            statuses.add,
        )
        try:
            explanation = answer_question(question, runner)
        except Interrupted:
            return stop.exit_code or 130

    if output_format == "json":
        emit_json(answer_json(job.id, explanation, runner.count))
    else:
        lines = [*answer_lines(explanation), *_environment_lines(explanation, golden)]
        lines.append(f"The logs of {counted(runner.count, 'run')} are in {shown(folder)}")
        if explanation.subject is Subject.VERSIONS and explanation.differs and not hunks:
            lines.append(f"Find the line:  {_command_with_hunks(job.id, good, bad, scope, options)}")
        title = click.style(heading(job.id, explanation), bold=True)
        indented_lines = [f"  {indented_line(line)}" for line in lines]
        emit("\n".join([title, *indented_lines]))
    return 0 if explanation.differs else 1


def _readable_golden(spec: JobSpec) -> Golden | None:
    """Return the job's golden, or None if it has none or the file cannot be read."""
    try:
        return read_golden_of(spec)
    except InputError:
        return None


def _make_question(
    config: Config,
    spec: JobSpec,
    golden: Golden | None,
    *,
    good: str | None,
    bad: str | None,
    against: str,
    hunks: bool,
) -> ExplainQuestion:
    """Return what is to be explained, with defaults for the versions that the options do not name."""
    bad_version = None
    if bad:
        bad_version = named_version(config, bad)

    if good:
        good_version = named_version(config, good)
    elif against:
        good_version = named_version(config, against, git.branch_point(config.root, against))
    else:
        good_version = default_good_version(config, golden, spec.golden_path, bad or "HEAD")
    if bad_version is None:
        bad_version = CodeVersion("your working tree", good_version.commit, is_working_tree=True)

    resume_step = None
    if spec.case.kind.resumes:
        resume_step = spec.case.resume_step
    return ExplainQuestion(
        good_version,
        bad_version,
        is_good_given=bool(good or against),
        resume_step=resume_step,
        wants_hunks=hunks,
    )


def _environment_lines(explanation: Explanation, golden: Golden | None) -> list[str]:
    """Return a line on the packages and hardware that changed since the golden, if the runs did not differ.

    Both runs have today's packages and hardware, so those are a cause that no run can show.
    """
    if explanation.differs or golden is None or not golden.metric_names:
        return []
    first_metric = next(iter(golden.metric_names))
    recorded = Environment.from_provenance(golden.origin(first_metric))
    changes = environment_changes(recorded, explanation.bad.result.environment)
    if not changes:
        return []
    listed = list_some(changes, _MAX_ENVIRONMENT_CHANGES_SHOWN)
    return [f"Since the golden was recorded, these have changed: {listed}"]


def _command_with_hunks(
    job_id: str, good: str | None, bad: str | None, scope: str, options: RunOptions
) -> str:
    """Return the command line that repeats this one with `--hunks`."""
    words = ["ci-gen", "explain", job_id]
    if good:
        words += ["--good", good]
    if bad:
        words += ["--bad", bad]
    if scope:
        words += ["--scope", scope]
    return shlex.join([*words, *options.arguments(), "--hunks"])
