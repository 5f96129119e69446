"""`ci-gen bisect`: finds the commit that changed a job."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import replace

import click

from ci_gen.base import git
from ci_gen.base.errors import InputError, bad_input, suggest
from ci_gen.base.scalars import counted
from ci_gen.bisect.commits import commits_between, is_ancestor, with_first_definition
from ci_gen.bisect.golden_updates import read_golden_at
from ci_gen.bisect.output import answer_json, answer_lines
from ci_gen.bisect.probes import Prober
from ci_gen.bisect.question import BisectQuestion
from ci_gen.bisect.run import bisect, bisection_folder
from ci_gen.cli.options import run_options_hiding
from ci_gen.cli.output import emit, emit_json, format_option, note
from ci_gen.cli.progress import SlowRunStatuses
from ci_gen.cli.selection import choose_runnable_job, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.explain.versions import default_good_version
from ci_gen.history.lookup import expected_seconds, good_commits
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.resolve import read_golden_of
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.spec import JobSpec
from ci_gen.reports.escaping import format_gpu_hours, one_line
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Status

_PARALLEL_ON_SCHEDULER = 4

_Printer = Callable[[str], None]


@click.command("bisect")
@click.argument("job_id", metavar="ID")
@click.option(
    "--good",
    metavar="REV",
    help="Start from this commit, which does not have the change. By default, the history gives one, "
    "or else the commit that the golden was recorded at is taken.",
)
@click.option(
    "--bad",
    metavar="REV",
    default="HEAD",
    show_default=True,
    help="Search up to this commit, which has the change.",
)
@click.option("--metric", default="", metavar="NAME", help="Look only for a change in this metric.")
@click.option("--scope", default="", metavar="NAME", help="Use the settings that the job has in this scope.")
@click.option(
    "--parallel",
    "-j",
    type=click.IntRange(1, 100),
    metavar="N",
    help=f"Test this many commits at once. The default is {_PARALLEL_ON_SCHEDULER} for noisy values on a "
    "scheduler, and otherwise 1.",
)
@click.option(
    "--max-runs",
    type=click.IntRange(min=2),
    default=60,
    metavar="N",
    show_default=True,
    help="Stop the search after this many runs.",
)
@click.option(
    "--todays-definition",
    is_flag=True,
    help="Run today's recipe, model config and test files at every commit.",
)
@run_options_hiding("against", "fail_fast", "no_reuse", "record_checkpoints", "run_name")
@click.option("--dry-run", is_flag=True, help="Print what the search would cost, and submit nothing.")
@format_option("terminal", "json")
def command(
    job_id: str,
    good: str | None,
    bad: str,
    metric: str,
    scope: str,
    parallel: int | None,
    max_runs: int,
    todays_definition: bool,
    options: RunOptions,
    dry_run: bool,
    output_format: str,
) -> int:
    """Find the commit that changed a job's values, slowed it or made it crash.

    It runs the job at commits between a good one and a bad one. If it is interrupted, the same command
    continues where it stopped. It exits with 0 if it names a commit, and with 1 if not.

    \b
    Examples:
      ci-gen bisect gpt/tiny/dev/dgx_h100 --good v1.4
      ci-gen bisect gpt/tiny/dev/dgx_h100 --good main~40 --metric iteration-time
    """
    if options.against:
        raise bad_input("bisect takes no --against", "Name the older commit with --good.")
    project = open_project()
    config = project.config
    probe_options = replace(options, n_repeat=options.n_repeat or 1)
    job = choose_runnable_job(project, job_id, scope, probe_options)
    case = CaseLoader(config).of(job, lightweight=options.enable_lightweight_mode)
    if metric and metric not in case.checks.metrics:
        raise bad_input(f"{job.id} has no metric '{metric}'", suggest(metric, case.checks.metrics))
    print_line = functools.partial(_print_progress, output_format)

    todays_spec = Resolver(project).resolve(job, probe_options)
    if not good:
        good = _good_commit_from_history(config, job, metric, bad, print_line)
    if not good:
        good = _good_commit_from_golden(config, todays_spec, bad, print_line)
    commits = commits_between(config.root, good, bad, print_line)

    is_local = cluster_of(job, config, options).traits.is_this_machine
    question = BisectQuestion(
        commits,
        case.checks,
        metric,
        parallel,
        usual_parallel=1 if is_local else _PARALLEL_ON_SCHEDULER,
        golden_at=functools.cache(functools.partial(read_golden_at, todays_spec, config.root)),
        has_crashed=_last_run_crashed(config, job),
    )
    _print_plan(config, job, question, max_runs, print_line)
    if bad == "HEAD" and _has_uncommitted_edits(config):
        print_line("Edits that are not committed are no part of it.")
    if dry_run:
        return 0

    working_tree = take_snapshot(config)
    if todays_definition:
        commits = [replace(commit, as_today=True) for commit in commits]
    else:
        commits = with_first_definition(commits, todays_spec, project, working_tree)
    question = replace(question, commits=commits)
    with_same_as = bool(case.same_as) and not metric
    with stop_on_signals() as stop, contextlib.closing(SlowRunStatuses(print_line)) as statuses:
        prober = Prober(
            job,
            project,
            working_tree,
            probe_options,
            commits,
            bisection_folder(config.results, job, probe_options, commits, with_same_as),
            stop.event,
            lambda commit, status: statuses.add(commit.short, status),
            with_same_as,
        )
        answer = bisect(question, prober, max_runs, statuses.print_result)

    if output_format == "json":
        emit_json(answer_json(job.id, answer))
    else:
        job_arguments = _job_arguments(job, scope, options)
        bisect_arguments = job_arguments + _search_arguments(metric, todays_definition)
        emit("\n".join(["", *answer_lines(answer, bisect_arguments, job_arguments)]))
    if answer.culprit:
        return 0
    return stop.exit_code or 1


def _print_progress(output_format: str, text: str) -> None:
    """Print a line about the search, to standard error if standard output is kept for JSON."""
    if not text.isprintable():
        text = one_line(text)
    if output_format == "json":
        note(text)
    else:
        emit(text)


def _good_commit_from_history(
    config: Config, job: Job, metric: str, bad: str, print_line: _Printer
) -> str | None:
    """Return the first of the history's good commits that comes before `bad`, or None."""
    bad_commit = git.require_commit(config.root, bad)
    history_setting = config.document.get("history")
    for candidate in good_commits(config.root, history_setting, job.id, metric, note):
        if is_ancestor(config.root, candidate.commit, bad_commit):
            print_line(f"The history gives {candidate.commit[:10]} as the good commit, {candidate.reason}.")
            return candidate.commit
    return None


def _good_commit_from_golden(config: Config, spec: JobSpec, bad: str, print_line: _Printer) -> str:
    """Return the commit that the job's golden was recorded at, or else the merge base, as `explain` does."""
    version = default_good_version(config, read_golden_of(spec), spec.golden_path, bad)
    bad_commit = git.require_commit(config.root, bad)
    if not is_ancestor(config.root, version.commit, bad_commit):
        message = f"neither the history nor the golden gives a good commit of {spec.job.id} before {bad}"
        raise bad_input(message, "Name one with --good.")
    print_line(f"Taking {version.name} as the good commit.")
    return version.commit


def _print_plan(
    config: Config, job: Job, question: BisectQuestion, max_runs: int, print_line: _Printer
) -> None:
    """Print the range of commits, how many runs to expect, and what a run costs."""
    commits = question.commits
    print_line(f"Bisecting {job.id} over {counted(len(commits) - 1, 'commit')}.")
    print_line(f"  good: {commits[0]}")
    print_line(f"  bad:  {commits[-1]}")
    print_line(f"Expect about {_describe_expected_runs(question, max_runs)}, and no more than {max_runs}.")
    if job.gpu_hours:
        print_line(_describe_cost_of_run(config, job))


def _describe_expected_runs(question: BisectQuestion, max_runs: int) -> str:
    """Return an estimate such as "9 runs". A search for a change in a noisy metric takes more of them."""
    halvings = math.ceil(math.log2(len(question.commits) - 1))
    exact_runs = min(4 + halvings, max_runs)
    noisy_runs = min(8 + 3 * halvings, max_runs)  # the mean that benchmarks/bisect_noise.py measures

    checks = question.checks
    metrics = checks.metrics
    if question.metric:
        metrics = (question.metric,)
    noisy_metrics = [name for name in metrics if checks.approximate or not checks.rule(name).kind.is_numerics]
    if not noisy_metrics:
        return f"{exact_runs} runs"
    if len(noisy_metrics) == len(metrics):
        return f"{noisy_runs} runs"
    return f"{exact_runs} runs ({noisy_runs} for a change in speed or memory)"


def _describe_cost_of_run(config: Config, job: Job) -> str:
    """Return a sentence on the GPU time that a run takes at most and, with a history, usually."""
    history_setting = config.document.get("history")
    seconds_by_id = expected_seconds(config.root, history_setting, {job.id: job.n_repeat}, note)
    text = f"A run costs at most {format_gpu_hours(job.gpu_hours)}"
    if seconds_by_id:
        usual_hours = seconds_by_id[job.id] * job.nodes * job.gpus / 3600
        text += f", and usually {format_gpu_hours(usual_hours)}"
    return f"{text}."


def _last_run_crashed(config: Config, job: Job) -> bool:
    try:
        result = JobFolder.of(config.results, job.id).read_result()
    except InputError:
        return False
    return result.status is Status.CRASHED


def _has_uncommitted_edits(config: Config) -> bool:
    """Say whether a file that git tracks differs from HEAD."""
    changed_files = git.status(git.top_level(config.root))
    return any(is_tracked for _, is_tracked in changed_files)


def _job_arguments(job: Job, scope: str, options: RunOptions) -> list[str]:
    """Return the words with which a later command chooses this job and runs it in the same way."""
    arguments = [job.id, *options.arguments()]
    if scope:
        arguments += ["--scope", scope]
    return arguments


def _search_arguments(metric: str, todays_definition: bool) -> list[str]:
    """Return the words with which a later bisection searches in the same way."""
    arguments = []
    if metric:
        arguments += ["--metric", metric]
    if todays_definition:
        arguments.append("--todays-definition")
    return arguments
