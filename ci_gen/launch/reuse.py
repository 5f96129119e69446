"""Measured values, kept by their inputs so that they can be judged again. No verdict is kept."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.checkout import Checkout
from ci_gen.base.errors import InputError
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.records import from_json, to_json
from ci_gen.base.text import short_hash, some
from ci_gen.compare.checks import Checks
from ci_gen.golden.sampling import CANDIDATE_VALUES
from ci_gen.golden.write import candidate_text
from ci_gen.judge.attempt import Judgement
from ci_gen.judge.output import Measured, Repeat
from ci_gen.launch.inputs import inputs_of
from ci_gen.launch.prepare import Prepared
from ci_gen.launch.secrets import without_secrets
from ci_gen.metrics.collector import Source
from ci_gen.metrics.read import read_measurements
from ci_gen.plan.case import TestType
from ci_gen.plan.config import Reuse
from ci_gen.plan.reach import Reach
from ci_gen.results.names import folder_name
from ci_gen.results.pipeline import Pipeline
from ci_gen.results.result import Result, Status

_SHARED = "default-branch"  # its entries serve every pipeline
_KEY_LENGTH = 40


@dataclass(frozen=True)
class StoredRun:
    text: str  # as in a candidate
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    run: str
    stored_at: float
    inputs: Mapping[str, str]  # a short digest of each, enough to say which one changed
    metrics: tuple[str, ...]
    runs: tuple[tuple[StoredRun, ...], ...]  # for each repeat the full run, and then any resumed one
    gpus: tuple[str, ...]
    gpu_hours: float
    rejected_with: str | None  # the golden by which the job's own script failed it

    def repeats(self, checks: Checks) -> tuple[Repeat, ...]:
        def measured(run: StoredRun) -> Measured:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "candidate.json")).write_text(run.text, encoding="utf-8")
                values = read_measurements(path, Source(metrics=checks.metrics))
            return Measured(replace(values, warnings=run.warnings), is_finished=True)

        numbered = enumerate(([*map(measured, runs), None] for runs in self.runs), 1)
        return tuple(Repeat(number, full, resumed) for number, (full, resumed, *_) in numbered if full)


class Store:
    """`take_checkout` gives the code as it is at that moment."""

    def __init__(
        self, settings: Reuse, reach: Reach, take_checkout: Callable[[], Checkout], env: Mapping[str, str]
    ) -> None:
        self.settings, self.reach, self.env = settings, reach, env
        self.take_checkout, self.checkout = take_checkout, take_checkout()
        self.written = _times_written(self.checkout)
        self.pipeline = pipeline = Pipeline.of(env)
        self.owner = _SHARED if pipeline.is_default_branch else folder_name(pipeline.owner)
        self.lock = threading.Lock()
        self._clear_old()

    def find(self, prepared: Prepared, say: Callable[[str], None]) -> Entry | None:
        if not _can_be_stored(prepared) or prepared.options.no_reuse or self.pipeline.always_runs:
            return None
        inputs, metrics = self._inputs(prepared, self.checkout), prepared.work.case.checks.metrics
        own = self._path(self.owner, prepared, inputs)
        if self._red_mark(own, prepared).exists():
            say("not reusing its values, since this is a retry of a red job")
            return None
        for path in (own, self._path(_SHARED, prepared, inputs)):
            entry = self._read(path)
            if (
                entry
                and set(metrics) <= set(entry.metrics)
                and entry.rejected_with != _golden_digest(prepared)
            ):
                say(f"reusing the values of run {entry.run}, whose inputs were the same")
                return entry
        earlier = filter(None, map(self._read, own.parent.glob("*.json")))
        if last := max(earlier, key=lambda one: one.stored_at, default=None):
            now = _digests(inputs)
            if changed := [name for name in {**now, **last.inputs} if now.get(name) != last.inputs.get(name)]:
                say(f"not reusing the values of run {last.run}; what changed: {some(changed, 4)}")
        return None

    def keep(self, prepared: Prepared, judgement: Judgement, result: Result) -> Iterator[str]:
        """Gives notes. A store out of reach never changes a verdict."""
        if not _can_be_stored(prepared):
            return
        inputs = self._inputs(prepared, self.checkout)
        path = self._path(self.owner, prepared, inputs)
        try:
            write_atomic(self.settings.path / ".gitignore", "*\n")
            if result.status.exit_code:
                write_atomic(self._red_mark(path, prepared), "")
            if result.reused_from or not _is_whole(prepared, judgement, result):
                return
            if self._has_changed(prepared):
                yield "its values are not kept for reuse, since the checkout changed while it ran"
                return
            secrets = [self.env.get(name, "") for name in prepared.resources.secrets]
            text = json.dumps(to_json(without_secrets(_entry(prepared, judgement, result, inputs), secrets)))
            write_atomic(path, json.dumps({"digest": short_hash(path.name + text, 32), "entry": text}))
        except InputError as error:
            problem = error.problems[0]
            yield f"its values are not kept for reuse: {problem.position}: {problem.message}"

    def _has_changed(self, prepared: Prepared) -> bool:
        """Also where it has changed back, as after a look at another branch."""
        now = self.take_checkout()
        then, written = (replace(now, files=times) for times in (self.written, _times_written(now)))
        pairs = ((self.checkout, now), (then, written))
        return any(self._inputs(prepared, old) != self._inputs(prepared, new) for old, new in pairs)

    def _inputs(self, prepared: Prepared, checkout: Checkout) -> dict[str, str]:
        with self.lock:  # the project's files are read once, and by one thread
            return inputs_of(prepared, checkout, self.reach, self.env)

    def _path(self, owner: str, prepared: Prepared, inputs: Mapping[str, str]) -> Path:
        key = short_hash(repr(sorted(inputs.items())), _KEY_LENGTH)
        return self.settings.path / owner / folder_name(prepared.job.id) / f"{key}.json"

    def _red_mark(self, entry: Path, prepared: Prepared) -> Path:
        """Says that this pipeline has judged these inputs red already, by the same golden and rules."""
        judged = (self.pipeline.run, _golden_digest(prepared), prepared.work.case.checks)
        return entry.with_suffix(f".{short_hash(repr(judged), 16)}.red")

    def _read(self, path: Path) -> Entry | None:
        """One that is damaged or too old is as good as none."""
        with contextlib.suppress(InputError, ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads(read_text(path))
            if stored["digest"] == short_hash(path.name + stored["entry"], 32):
                entry = from_json(Entry, json.loads(stored["entry"]))
                return entry if abs(time.time() - entry.stored_at) < self.settings.max_age else None
        return None

    def _clear_old(self) -> None:
        with contextlib.suppress(OSError):
            for path in list(self.settings.path.glob(f"*/*/{'[0-9a-f]' * _KEY_LENGTH}.*")):
                with contextlib.suppress(OSError):
                    if time.time() - path.stat().st_mtime > self.settings.max_age:
                        path.unlink()
                        os.rmdir(path.parent)
                        os.rmdir(path.parent.parent)


def _times_written(checkout: Checkout) -> dict[str, str]:
    times = {}
    for name in checkout.files:
        with contextlib.suppress(OSError):
            times[name] = str((checkout.root / name).lstat().st_mtime_ns)
    return times


def _can_be_stored(prepared: Prepared) -> bool:
    case = prepared.work.case
    has_other_purpose = (
        case.not_compared or prepared.options.record_checkpoints or case.kind is TestType.RELEASE
    )
    return not (has_other_purpose or prepared.sides or prepared.same_as)


def _is_whole(prepared: Prepared, judgement: Judgement, result: Result) -> bool:
    work, repeats = prepared.work, judgement.repeats
    runs = [run for one in repeats for run in (one.full, *[one.resumed] * work.case.kind.resumes)]
    expected = work.schedule.loops * (1 if judgement.is_overwritten else work.schedule.repeats_expected)
    return (
        result.status in (Status.PASSED, Status.FAILED)
        and not result.stopped
        and not (judgement.crash or judgement.score.is_cut)
        and not any(run and _is_too_long(run, work.case.checks) for run in runs)
        and len(judgement.score.complete) == len(repeats) >= expected
        and all(run and set(work.case.checks.metrics) <= run.values.series.keys() for run in runs)
        and all(run and (run.is_finished or judgement.is_rejected) for run in runs)
    )


def _is_too_long(run: Measured, checks: Checks) -> bool:
    """Its text would be thinned, and a rule could then miss a value."""
    most = CANDIDATE_VALUES // len(checks.metrics)
    return any(len(series.values) > most for series in run.values.series.values())


def _entry(prepared: Prepared, judgement: Judgement, result: Result, inputs: Mapping[str, str]) -> Entry:
    job, checks = prepared.job, prepared.work.case.checks
    runs = tuple(
        tuple(StoredRun(candidate_text(run.values, checks), run.values.warnings) for run in pair if run)
        for pair in ((one.full, one.resumed) for one in judgement.repeats)
    )
    hours = job.nodes * job.gpus * judgement.attempt.run_seconds / 3600
    rejected_with = _golden_digest(prepared) if judgement.is_rejected else None
    return Entry(
        result.run, time.time(), _digests(inputs), checks.metrics, runs, judgement.gpus, hours, rejected_with
    )


def _digests(inputs: Mapping[str, str]) -> dict[str, str]:
    return {name: short_hash(value, 4) for name, value in inputs.items()}  # too short to give a value away


def _golden_digest(prepared: Prepared) -> str:
    return short_hash(read_text(prepared.golden_path), 16) if prepared.golden_path else "none"
