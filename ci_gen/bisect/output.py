"""Formats the result of a bisection, as text for a terminal and as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import click

from ci_gen.base.errors import shown
from ci_gen.base.scalars import counted
from ci_gen.bisect.commits import Commit
from ci_gen.bisect.question import FoundChange
from ci_gen.bisect.run import BisectResult
from ci_gen.reports.escaping import one_line

_MAX_LISTED_CANDIDATES = 12


def answer_lines(answer: BisectResult, arguments: Sequence[str], to_explain: Sequence[str]) -> Iterator[str]:
    """Yield the result as lines for a terminal.

    The lines may suggest further commands. `arguments` are added to a suggested `ci-gen bisect`, and
    `to_explain` to a suggested `ci-gen explain`.
    """
    decision = answer.decision
    yield from _headline(answer)
    yield f"  evidence:   {one_line(decision.reason)}"
    yield _confidence_line(answer)
    yield f"  logs:       {shown(answer.folder)}"
    yield from decision.notes
    yield from _changes_section(answer, arguments)
    if answer.culprit:
        yield from _next_steps(answer, answer.culprit, arguments, to_explain)
    if _may_need_todays_definition(answer):
        yield "If the test itself was at fault in the commits that do not run, add --todays-definition."
    if answer.unfinished:
        yield answer.unfinished


def _headline(answer: BisectResult) -> Iterator[str]:
    """Yield the line that states the answer, and the candidates if it does not name one culprit."""
    confidence = answer.decision.state.confidence
    if answer.culprit:
        yield click.style(f"The first bad commit is {one_line(str(answer.culprit))}", bold=True)
        return
    if not answer.candidates:
        if confidence and not answer.unfinished:
            yield click.style("No commit is to blame.", bold=True)
        else:
            yield click.style("No answer.", bold=True)
        return

    headline = "It is most likely one of these:"
    if confidence == 1:
        headline = "It is one of these:"
    if len(answer.candidates) == 1:
        headline = "Not yet confirmed, it is most likely:"
    elif not answer.unfinished:
        headline = f"Commits that do not run hide the culprit. {headline}"
    yield click.style(headline, bold=True)
    yield from _candidate_lines(answer)


def _candidate_lines(answer: BisectResult) -> list[str]:
    """Return a line for each candidate, leaving out the middle of a long list."""
    lines = []
    for index in answer.decision.state.candidates:
        line = f"  {one_line(str(answer.commits[index]))}"
        if index in answer.decision.broken:
            line += " (does not run)"
        lines.append(line)

    left_out = len(lines) - _MAX_LISTED_CANDIDATES
    if left_out <= 0:
        return lines
    half = _MAX_LISTED_CANDIDATES // 2
    return [*lines[:half], f"  and {left_out} between", *lines[-half:]]


def _confidence_line(answer: BisectResult) -> str:
    confidence = answer.decision.state.confidence
    runs = counted(len(answer.probes), "run")
    if not confidence:
        return f"  after {runs}"
    if confidence == 1:
        return f"  confidence: certain, after {runs}"
    return f"  confidence: {confidence:.1%}, after {runs}"


def _changes_section(answer: BisectResult, arguments: Sequence[str]) -> Iterator[str]:
    """Yield the list of changes, unless the headline has already said all there is to say."""
    changes = answer.decision.changes
    if len(changes) > 1:
        yield "The values changed more than once:"
    elif changes and _excuse(changes[0]):
        yield "The one change that it found:"
    else:
        return
    for change in changes:
        yield from _change_lines(answer, change, arguments)


def _change_lines(answer: BisectResult, change: FoundChange, arguments: Sequence[str]) -> Iterator[str]:
    """Yield where a change happened, its evidence and, if it is still a range, the command to narrow it."""
    good = answer.commits[change.good]
    bad = answer.commits[change.bad]
    title = f"after {good.short}, up to {bad.short}"
    if _is_single_commit(change):
        title = one_line(str(bad))
    excuse = _excuse(change)
    if excuse:
        title += f" ({excuse})"

    yield f"  {title}"
    yield f"    {one_line(change.evidence)}"
    if not (change.is_located or change.is_undone or answer.unfinished):
        yield "    " + _bisect_command(good.short, bad.short, arguments)


def _excuse(change: FoundChange) -> str:
    """Return why the change may be harmless, or an empty string if nothing suggests that it is."""
    if change.is_undone:
        return "undone"
    if change.came_with_golden_update:
        return "accepted: it came with a golden update"
    if change.is_improvement:
        return "an improvement"
    if change.accepted_at is not None:
        return "accepted by a later golden update"
    return ""


def _next_steps(
    answer: BisectResult, culprit: Commit, arguments: Sequence[str], to_explain: Sequence[str]
) -> Iterator[str]:
    """Yield the commands that look inside the culprit."""
    culprit_index = answer.decision.state.candidates[0]
    previous = answer.commits[culprit_index - 1]
    versions = ["--good", previous.short, "--bad", culprit.short]
    yield "To see what it changed in the run, and which of its hunks did that:"
    yield "  " + shlex.join(["ci-gen", "explain", *to_explain, *versions, "--hunks"])

    if len(culprit.parents) < 2:
        return
    for parent in culprit.parents:
        if parent != previous.hash:
            yield "It is a merge. To look through the commits that it brought in:"
            yield "  " + _bisect_command(previous.short, parent[:10], arguments)


def _may_need_todays_definition(answer: BisectResult) -> bool:
    """Return whether commits that do not run prevented an answer, so that --todays-definition might help."""
    if answer.culprit or answer.unfinished or answer.commits[-1].as_today:
        return False
    good_commit_ran = any(probe.index == 0 and probe.runs for probe in answer.probes)
    if not good_commit_ran:
        return True
    return not answer.decision.broken.isdisjoint(answer.decision.state.candidates)


def _bisect_command(good: str, bad: str, arguments: Sequence[str]) -> str:
    return shlex.join(["ci-gen", "bisect", "--good", good, "--bad", bad, *arguments])


def _is_single_commit(change: FoundChange) -> bool:
    return change.is_located and len(change.candidates) == 1


def answer_json(job_id: str, answer: BisectResult) -> dict[str, Any]:
    """Return the result as the object that `--format json` prints. See docs/methods/bisect.md."""
    decision = answer.decision
    hashes = [commit.hash for commit in answer.commits]

    notes = list(decision.notes)
    if len(decision.changes) > 1:
        notes.append("The values changed more than once.")
    if answer.unfinished:
        notes.append(answer.unfinished)

    also_changed = None
    for change in decision.changes:
        if change.candidates != decision.state.candidates:
            also_changed = {"good": hashes[change.good], "bad": hashes[change.bad]}
            break

    probes = [
        {"commit": hashes[probe.index], "outcome": decision.describe(probe), "folder": str(probe.folder)}
        for probe in answer.probes
    ]
    # The commit that adds the test may be a candidate twice.
    candidates = list(dict.fromkeys(commit.hash for commit in answer.candidates))
    culprit = answer.culprit
    return {
        "id": job_id,
        "good": hashes[0],
        "bad": hashes[-1],
        "culprit": culprit.hash if culprit else None,
        "subject": culprit.subject if culprit else None,
        "candidates": candidates,
        "confidence": round(decision.state.confidence, 4),
        "evidence": decision.reason,
        "changes": [_change_json(change, hashes) for change in decision.changes],
        "also_changed": also_changed,
        "notes": notes,
        "probes": probes,
    }


def _change_json(change: FoundChange, hashes: Sequence[str]) -> dict[str, Any]:
    commit = None
    if _is_single_commit(change):
        commit = hashes[change.bad]
    return {
        "commit": commit,
        "good": hashes[change.good],
        "bad": hashes[change.bad],
        "accepted": change.accepted_at is not None,
        "undone": change.is_undone,
        "improvement": change.is_improvement,
        "evidence": change.evidence,
    }
