"""`ci-gen bisect`."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import click

from ci_gen.base import git
from ci_gen.base.errors import bad_input, shown, suggest
from ci_gen.base.scalars import counted
from ci_gen.bisect.commits import Commit, commits_between, first_definition, is_before
from ci_gen.bisect.decide import Question
from ci_gen.bisect.probes import Prober
from ci_gen.bisect.run import Answer, bisect, folder_for, probe_words
from ci_gen.cli.options import run_options
from ci_gen.cli.output import emit, emit_json, format_option, note
from ci_gen.cli.selection import choose_rows, only_job, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.history.lookup import expected_seconds, good_commits
from ci_gen.launch.checkout import take_snapshot
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.selection import Selection, refuse_faulty
from ci_gen.reports.escaping import one_line

_PARALLEL = 4
_LISTED = 12


@click.command("bisect")
@click.argument("job_id", metavar="ID")
@click.option("--good", metavar="REV", help="A commit from before the change. Default: the history's.")
@click.option("--bad", metavar="REV", default="HEAD", show_default=True, help="A commit that has the change.")
@click.option("--metric", default="", metavar="NAME", help="Look only at this metric.")
@click.option("--scope", default="", metavar="NAME", help="Take the job's row of this scope.")
@click.option(
    "--parallel",
    "-j",
    type=click.IntRange(1, 100),
    metavar="N",
    help=f"How many commits at once. Default: {_PARALLEL} for noisy values on a scheduler, or else one.",
)
@click.option("--max-runs", type=click.IntRange(min=2), default=60, metavar="N", show_default=True)
@run_options
@click.option("--dry-run", is_flag=True, help="Print the cost, and submit nothing.")
@format_option("terminal", "json")
def command(
    job_id: str,
    good: str | None,
    bad: str,
    metric: str,
    scope: str,
    parallel: int | None,
    max_runs: int,
    options: RunOptions,
    dry_run: bool,
    output_format: str,
) -> int:
    """Find the commit that changed a job's values, slowed it or made it crash.

    Exits 0 if it names one, and 1 if not. After an interruption, the same command goes on where it was.

    \b
    Examples:
      ci-gen bisect gpt/tiny/dev/dgx_h100 --good v1.4
      ci-gen bisect gpt/tiny/dev/dgx_h100 --good main~40 --metric iteration-time
    """
    if options.against:
        raise bad_input("bisect takes no --against", "Name the older commit with --good.")
    project, once = open_project(), replace(options, n_repeat=options.n_repeat or 1)
    config, rows = project.config, choose_rows(project, Selection((job_id,), scope), once)
    job = only_job(list({row.id: row for row in reversed(rows)}.values()), "Name one by its id.")
    refuse_faulty([job])
    if job.skip:
        raise bad_input(f"{job.id} cannot run: {job.skip}", position=job.source)
    case = Cases(config).of(job, lightweight=options.enable_lightweight_mode)
    checks, with_same_as = case.checks, bool(case.same_as) and not metric
    if metric and metric not in checks.metrics:
        raise bad_input(f"{job.id} has no metric '{metric}'", suggest(metric, checks.metrics))

    def say(text: str) -> None:
        (note if output_format == "json" else emit)(text if text.isprintable() else one_line(text))

    commits = commits_between(
        config.root, good or _good_from_history(config, job, metric, bad, say), bad, say
    )
    is_local = cluster_of(job, config, options).traits.is_this_machine
    question = Question(commits, checks, metric, parallel, 1 if is_local else _PARALLEL)
    for line in _cost(config, job, question, max_runs):
        say(line)
    if bad == "HEAD" and any(is_tracked for _, is_tracked in git.status(git.top_level(config.root))):
        say("Edits that are not committed are no part of it.")
    if dry_run:
        return 0
    with stop_on_signals() as stop:
        folder = folder_for(config.results, job, once, commits, with_same_as)
        prober = Prober(
            job,
            project,
            take_snapshot(config),
            once,
            commits,
            folder,
            stop.event,
            lambda c, t: say(f"  {c.short}: {t}"),
            with_same_as,
            first_definition(config, job.id, commits),
        )
        answer = bisect(question, prober, max_runs, say)
    again = [job.id, *(["--scope", scope] if scope else []), *(["--metric", metric] if metric else [])]
    if output_format == "json":
        emit_json(_as_json(job, answer))
    else:
        emit("\n".join(["", *_answer_lines(answer, [*again, *options.arguments()])]))
    return 0 if answer.culprit else stop.exit_code or 1


def _good_from_history(config: Config, job: Job, metric: str, bad: str, say: Callable[[str], None]) -> str:
    end = git.require_commit(config.root, bad)
    for found in good_commits(config.root, config.document.get("history"), job.id, metric, note):
        if is_before(config.root, found.commit, end):
            say(f"The history gives {found.commit[:10]} as the good end, {found.reason}.")
            return found.commit
    raise bad_input(f"no history knows a good commit of {job.id} before {bad}", "Name one with --good.")


def _cost(config: Config, job: Job, question: Question, max_runs: int) -> Iterator[str]:
    commits, checks = question.commits, question.checks
    yield f"Bisecting {job.id} over {counted(len(commits) - 1, 'commit')}."
    yield from (f"  good: {commits[0]}", f"  bad:  {commits[-1]}")
    halvings = math.ceil(math.log2(len(commits) - 1))
    metrics = [question.metric] if question.metric else checks.metrics
    varies = [checks.approximate or not checks.rule(name).kind.is_numerics for name in metrics]
    # The second is the mean of benchmarks/bisect_noise.py.
    exact, noisy = min(2 + max(halvings, 2), max_runs), min(8 + 3 * halvings, max_runs)
    usual = f"{exact} runs" + f" ({noisy} for a change in speed or memory)" * any(varies)
    usual = f"{noisy} runs" if varies and all(varies) else usual
    yield f"Expect about {usual}, and no more than {max_runs}."
    if job.gpu_hours:
        known = expected_seconds(config.root, config.document.get("history"), {job.id: job.n_repeat}, note)
        hours = f", and usually {known[job.id] * job.nodes * job.gpus / 3600:.2g}" if known else ""
        yield f"A run costs at most {round(job.gpu_hours, 2):g} GPU-hours{hours}."


def _answer_lines(answer: Answer, again: list[str]) -> Iterator[str]:
    decision, commits, candidates = answer.decision, answer.commits, answer.candidates
    step = decision.step

    def follow_up(good: str, bad: str) -> str:
        return "  " + shlex.join(["ci-gen", "bisect", "--good", good, "--bad", bad, *again])

    if answer.culprit:
        yield click.style(f"The first bad commit is {one_line(str(answer.culprit))}", bold=True)
    elif candidates:
        why = "" if answer.unfinished else "Commits that do not run hide the culprit. "
        which = "It is one of these" if step.confidence == 1 else "It is most likely one of these"
        yield click.style(f"{why}{which}:" if len(candidates) > 1 else "Most likely it is:", bold=True)
        yield from _listed(answer, candidates)
    else:
        yield click.style(
            "No commit is to blame." if step.confidence and not answer.unfinished else "No answer.", bold=True
        )
    yield f"  evidence:   {one_line(decision.reason)}"
    sure = "certain" if step.confidence == 1 else f"{step.confidence:.1%}"
    runs = counted(len(answer.probes), "run")
    yield f"  confidence: {sure}, after {runs}" if step.confidence else f"  after {runs}"
    yield f"  logs:       {shown(answer.folder)}"
    yield from decision.notes
    if step.also:
        good, bad = (commits[at].short for at in step.also)
        yield f"The values changed more than once: also after {good}, and no later than {bad}."
        yield follow_up(good, bad)
    if answer.culprit and answer.culprit.is_merge:
        yield "It is a merge. To look through its branch:"
        yield follow_up(f"{answer.culprit.short}^", f"{answer.culprit.short}^2")
    yield from filter(None, [answer.unfinished])


def _listed(answer: Answer, candidates: list[Commit]) -> list[str]:
    broken = {answer.commits[at] for at in answer.decision.broken}
    lines = [f"  {one_line(str(commit))}" + " (does not run)" * (commit in broken) for commit in candidates]
    if len(lines) > _LISTED:
        lines[_LISTED // 2 : -_LISTED // 2] = [f"  and {len(lines) - _LISTED} between"]
    return lines


def _as_json(job: Job, answer: Answer) -> dict[str, Any]:
    decision, hashes = answer.decision, [commit.hash for commit in answer.commits]
    also = decision.step.also
    return {
        "id": job.id,
        "good": hashes[0],
        "bad": hashes[-1],
        "culprit": answer.culprit and answer.culprit.hash,
        "subject": answer.culprit and answer.culprit.subject,
        "candidates": [commit.hash for commit in answer.candidates],
        "confidence": round(decision.step.confidence, 4),
        "evidence": decision.reason,
        "also_changed": also and {"good": hashes[also[0]], "bad": hashes[also[1]]},
        "notes": [
            *decision.notes,
            *["The values changed more than once."] * bool(also),
            *filter(None, [answer.unfinished]),
        ],
        "probes": [
            {"commit": hashes[probe.at], "outcome": probe_words(probe, decision), "folder": str(probe.folder)}
            for probe in answer.probes
        ],
    }
