"""A bisection's answer, as text and as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import click

from ci_gen.base.errors import shown
from ci_gen.base.scalars import counted
from ci_gen.bisect.question import FoundChange
from ci_gen.bisect.run import BisectResult, probe_words
from ci_gen.reports.escaping import one_line

_LISTED = 12


def answer_lines(answer: BisectResult, arguments: Sequence[str], to_explain: Sequence[str]) -> Iterator[str]:
    """Yield the lines for a terminal.

    `arguments` are those that a further bisection has to repeat, and `to_explain` those that `explain` takes.
    """
    decision, confidence = answer.decision, answer.decision.state.confidence
    yield from _headline(answer)
    yield f"  evidence:   {one_line(decision.reason)}"
    runs = counted(len(answer.probes), "run")
    if confidence:
        yield f"  confidence: {'certain' if confidence == 1 else f'{confidence:.1%}'}, after {runs}"
    else:
        yield f"  after {runs}"
    yield f"  logs:       {shown(answer.folder)}"
    yield from decision.notes

    changes = decision.changes
    if len(changes) > 1 or any(map(_excuse, changes)):
        yield "The values changed more than once:" if len(changes) > 1 else "The one change that it found:"
        for change in changes:
            yield from _change_lines(answer, change, arguments)
    if answer.culprit:
        parent = answer.commits[decision.state.candidates[0] - 1]
        versions = ["--good", parent.short, "--bad", answer.culprit.short]
        yield "To see what it changed in the run, and which of its hunks did that:"
        yield "  " + shlex.join(["ci-gen", "explain", *to_explain, *versions, "--hunks"])
        for merged in answer.culprit.parents:
            if merged != parent.hash and len(answer.culprit.parents) > 1:
                yield "It is a merge. To look through the commits that it brought in:"
                yield _command(parent.short, merged[:10], arguments)
    if _may_need_todays_definition(answer):
        yield "If the test itself was at fault in the commits that do not run, add --todays-definition."
    if answer.unfinished:
        yield answer.unfinished


def answer_json(job_id: str, answer: BisectResult) -> dict[str, Any]:
    decision, hashes = answer.decision, [commit.hash for commit in answer.commits]
    others = [change for change in decision.changes if change.candidates != decision.state.candidates]
    notes = list(decision.notes)
    if len(decision.changes) > 1:
        notes.append("The values changed more than once.")
    if answer.unfinished:
        notes.append(answer.unfinished)
    return {
        "id": job_id,
        "good": hashes[0],
        "bad": hashes[-1],
        "culprit": answer.culprit and answer.culprit.hash,
        "subject": answer.culprit and answer.culprit.subject,
        "candidates": list(dict.fromkeys(commit.hash for commit in answer.candidates)),
        "confidence": round(decision.state.confidence, 4),
        "evidence": decision.reason,
        "changes": [_change_json(change, hashes) for change in decision.changes],
        "also_changed": {"good": hashes[others[0].good], "bad": hashes[others[0].bad]} if others else None,
        "notes": notes,
        "probes": [
            {"commit": hashes[probe.at], "outcome": probe_words(probe, decision), "folder": str(probe.folder)}
            for probe in answer.probes
        ],
    }


def _change_json(change: FoundChange, hashes: Sequence[str]) -> dict[str, Any]:
    return {
        "commit": hashes[change.bad] if _names_commit(change) else None,
        "good": hashes[change.good],
        "bad": hashes[change.bad],
        "accepted": change.accepted_at is not None,
        "undone": change.is_undone,
        "improvement": change.is_improvement,
        "evidence": change.evidence,
    }


def _names_commit(change: FoundChange) -> bool:
    return change.is_located and len(change.candidates) == 1


def _headline(answer: BisectResult) -> Iterator[str]:
    confidence, candidates = answer.decision.state.confidence, answer.candidates
    if answer.culprit:
        yield click.style(f"The first bad commit is {one_line(str(answer.culprit))}", bold=True)
        return
    if not candidates:
        is_cleared = confidence and not answer.unfinished
        yield click.style("No commit is to blame." if is_cleared else "No answer.", bold=True)
        return

    headline = "It is one of these:" if confidence == 1 else "It is most likely one of these:"
    if len(candidates) == 1:
        headline = "Not yet confirmed, it is most likely:"
    elif not answer.unfinished:
        headline = f"Commits that do not run hide the culprit. {headline}"
    yield click.style(headline, bold=True)
    lines = []
    for index in answer.decision.state.candidates:
        remark = " (does not run)" if index in answer.decision.broken else ""
        lines.append(f"  {one_line(str(answer.commits[index]))}{remark}")
    if len(lines) > _LISTED:
        lines[_LISTED // 2 : -_LISTED // 2] = [f"  and {len(lines) - _LISTED} between"]
    yield from lines


def _change_lines(answer: BisectResult, change: FoundChange, arguments: Sequence[str]) -> Iterator[str]:
    good, bad = answer.commits[change.good], answer.commits[change.bad]
    where = one_line(str(bad)) if _names_commit(change) else f"after {good.short}, up to {bad.short}"
    excuse = _excuse(change)
    yield f"  {where} ({excuse})" if excuse else f"  {where}"
    yield f"    {one_line(change.evidence)}"
    if not (change.is_located or change.is_undone or answer.unfinished):
        yield "  " + _command(good.short, bad.short, arguments)


def _excuse(change: FoundChange) -> str:
    if change.is_undone:
        return "undone"
    if change.accepted_at == change.bad:
        return "accepted: it came with a golden update"
    if change.is_improvement:
        return "an improvement"
    return "accepted by a later golden update" if change.accepted_at is not None else ""


def _may_need_todays_definition(answer: BisectResult) -> bool:
    if answer.culprit or answer.unfinished or answer.commits[-1].as_today:
        return False
    good_has_run = any(probe.at == 0 and probe.runs for probe in answer.probes)
    return not good_has_run or bool(answer.decision.broken & set(answer.decision.state.candidates))


def _command(good: str, bad: str, arguments: Sequence[str]) -> str:
    return "  " + shlex.join(["ci-gen", "bisect", "--good", good, "--bad", bad, *arguments])
