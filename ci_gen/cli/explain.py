"""`ci-gen explain`."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import replace

import click

from ci_gen.base import git
from ci_gen.base.errors import InputError, Interrupted, bad_input, shown
from ci_gen.base.scalars import counted
from ci_gen.base.text import some
from ci_gen.cli.options import run_options_hiding
from ci_gen.cli.output import emit, emit_json, format_option, note
from ci_gen.cli.progress import SlowRunStatuses
from ci_gen.cli.selection import choose_rows, only_job, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.explain.answer import answer_json, answer_lines, heading
from ci_gen.explain.question import ExplainQuestion, answer
from ci_gen.explain.runs import CodeVersion, Runner
from ci_gen.explain.search import Explanation, Subject
from ci_gen.explain.versions import named_version, usual_good_version
from ci_gen.golden.read import Golden
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.resolve import golden_of
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection, refuse_faulty
from ci_gen.plan.spec import JobSpec, Resolver
from ci_gen.reports.escaping import table_line
from ci_gen.results.environment import Environment, environment_changes
from ci_gen.results.folder import JobFolder


@click.command("explain")
@click.argument("job_id", metavar="ID")
@click.option(
    "--good",
    metavar="REV",
    help="The version to compare with. Default: the golden's commit, or else the merge base.",
)
@click.option("--bad", metavar="REV", help="The version to explain. Default: the working tree.")
@click.option("--hunks", is_flag=True, help="Also find the hunks of the diff that cause the difference.")
@click.option("--scope", default="", metavar="NAME", help="Take the job's row of this scope.")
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

    Exits 0 if it finds a difference, and 1 if not.

    \b
    Examples:
      ci-gen explain gpt/tiny/dev/dgx_h100
      ci-gen explain gpt/tiny/dev/dgx_h100 --good main --hunks
    """
    project = open_project()
    config = project.config
    once = replace(options, n_repeat=1, against="", fail_fast=False)
    rows = choose_rows(project, Selection((job_id,), scope), once)
    job = only_job(list({row.id: row for row in reversed(rows)}.values()), "Name one by its id.")
    refuse_faulty([job])
    if job.skip:
        raise bad_input(f"{job.id} cannot run: {job.skip}", position=job.source)
    spec = Resolver(project).resolve(job, once)
    golden = _golden(spec)

    bad_version = named_version(config, bad) if bad else None
    if good:
        good_version = named_version(config, good)
    elif options.against:
        good_version = named_version(config, options.against, git.branch_point(config.root, options.against))
    else:
        good_version = usual_good_version(config, golden, spec.golden_path, bad or "HEAD")
    question = ExplainQuestion(
        good_version,
        bad_version or CodeVersion("your working tree", good_version.commit, is_working_tree=True),
        is_good_given=bool(good or options.against),
        resume_step=spec.case.resume_step if spec.case.kind.resumes else None,
        wants_hunks=hunks,
    )

    folder = config.results / ".explain" / JobFolder.of(config.results, job.id).path.name
    with stop_on_signals() as stop, contextlib.closing(SlowRunStatuses(note)) as statuses:
        runner = Runner(
            job, project, take_snapshot(config), once, folder, stop.event, statuses.say_result, statuses.add
        )
        try:
            found = answer(question, runner)
        except Interrupted:
            return stop.exit_code or 130

    if output_format == "json":
        emit_json(answer_json(job.id, found, runner.count))
        return 0 if found.differs else 1
    lines = [*answer_lines(found), *_since_golden(found, golden)]
    lines.append(f"The logs of {counted(runner.count, 'run')} are in {shown(folder)}")
    if found.subject is Subject.VERSIONS and found.differs and not hunks:
        given = {"--good": good, "--bad": bad, "--scope": scope}
        words = [word for option, value in given.items() if value for word in (option, value)]
        again = ["ci-gen", "explain", job.id, *words, *options.arguments(), "--hunks"]
        lines.append(f"Find the line:  {shlex.join(again)}")
    emit(
        "\n".join(
            [click.style(heading(job.id, found), bold=True), *(f"  {table_line(one)}" for one in lines)]
        )
    )
    return 0 if found.differs else 1


def _golden(spec: JobSpec) -> Golden | None:
    with contextlib.suppress(InputError):
        return golden_of(spec)
    return None


def _since_golden(found: Explanation, golden: Golden | None) -> list[str]:
    """Both runs have today's packages and hardware, so those are a cause that no run can show."""
    if golden is None or found.differs or not golden.metric_names:
        return []
    recorded = Environment.from_provenance(golden.origin(next(iter(golden.metric_names))))
    changes = environment_changes(recorded, found.bad.result.environment)
    return [f"Since the golden was recorded, these have changed: {some(changes, 6)}"] if changes else []
