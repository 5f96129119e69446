"""Keeps measured values by their inputs, so that a job with the same inputs is judged and not run."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen import __version__
from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import Stamp
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.records import from_json, to_json
from ci_gen.base.text import short_hash, some
from ci_gen.compare.checks import Checks
from ci_gen.compare.verdict import Finding, Verdict
from ci_gen.judge.attempt import Judgement
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.other_files import OtherFiles, TooManyFiles
from ci_gen.launch.secrets import without_secrets
from ci_gen.launch.stored_values import StoredValues
from ci_gen.plan.case import TestType
from ci_gen.plan.config import Reuse
from ci_gen.plan.spec import JobSpec
from ci_gen.results.ci_environment import CiEnvironment
from ci_gen.results.environment import Environment
from ci_gen.results.folder import create_results_folder
from ci_gen.results.inputs import Inputs, PlannedInputs, differences
from ci_gen.results.names import folder_name
from ci_gen.results.result import Result, Status

_SHARED = "default-branch"  # its entries serve every pipeline
_KEY_LENGTH = 40
_LIBRARIES = "Python files outside the project"
_TOO_MANY = "it can read too many ignored or linked files to check; list unused ones in 'untested_paths'"


@dataclass(frozen=True)
class ReuseEntry:
    run: str
    stored_at: float
    inputs: Inputs
    environment: Environment
    values: StoredValues
    gpus: tuple[str, ...]
    gpu_hours: float
    rejected_with: str | None  # the golden by which the job's own script failed it
    commit: str | None = None
    finished_at: str = ""


class ReuseCache:
    """The folder of stored values, as one command uses it. If it is unreachable, no verdict changes."""

    def __init__(
        self, settings: Reuse, planner: InputPlanner, specs: Sequence[JobSpec], env: Mapping[str, str]
    ) -> None:
        self._settings = settings
        self._planner = planner
        self._env = env
        self._began = time.time_ns()
        self._other_files = OtherFiles(planner, list(filter(_can_be_reused, specs)))
        self._pipeline = CiEnvironment.of(env)
        self._owner = _SHARED if self._pipeline.is_default_branch else folder_name(self._pipeline.owner)
        self._lock = threading.Lock()
        self._clear_old()

    def find(self, spec: JobSpec, planned: PlannedInputs, say: Callable[[str], None]) -> ReuseEntry | None:
        """Return the entry whose inputs are those of the planned job. If there is none, say why."""
        if not _can_be_reused(spec) or spec.options.no_reuse or self._pipeline.always_runs:
            return None
        try:
            inputs = self._inputs(spec, planned)
            own = self._path(self._owner, spec, inputs)
            if self._red_mark(own, spec).exists():
                say("not reusing its values, since this is a retry of a red job")
                return None
            entries = list(filter(None, map(self._read, (own, self._path(_SHARED, spec, inputs)))))
            obstacle = ""
            for entry in entries or self._newest_in(own.parent):
                obstacle = self._obstacle(entry, spec, replace(planned, inputs=inputs))
                if not obstacle:
                    return entry
                obstacle = f"not reusing the values of run {entry.run}; {obstacle}"
        except TooManyFiles:
            return None
        if obstacle:
            say(obstacle)
        return None

    def keep(self, spec: JobSpec, planned: PlannedInputs, judgement: Judgement, result: Result) -> list[str]:
        """Store the job's values if they may be reused. Return notes for the user."""
        if not _can_be_reused(spec):
            return []
        try:
            obstacle = self._store(spec, planned, judgement, result)
        except TooManyFiles:
            obstacle = _TOO_MANY
        except InputError as error:
            obstacle = f"{error.problems[0].position}: {error.problems[0].message}"
        return [f"its values are not kept for reuse, since {obstacle}"] if obstacle else []

    def _store(self, spec: JobSpec, planned: PlannedInputs, judgement: Judgement, result: Result) -> str:
        """Return why the values were not stored, where the user should know."""
        inputs = self._inputs(spec, planned)
        path = self._path(self._owner, spec, inputs)
        create_results_folder(self._settings.path)
        if result.status.exit_code:
            write_atomic(self._red_mark(path, spec), "")
        if result.reused_from:
            return ""
        with self._lock:
            edits = [*result.changed_while_running, *self._other_files.edits(spec)]
        values = StoredValues.of(spec, judgement)
        if values is None or result.status not in (Status.PASSED, Status.FAILED):
            return ""
        if has_failed_timing(result.verdicts, spec.case.checks):
            return ""
        environment = result.environment
        if obstacle := self._unidentified(spec, planned, environment):
            return obstacle
        with self._lock:
            libraries = self._other_files.libraries(spec, environment, afresh=True)
        edits += [name for name, stamp in libraries.items() if stamp.changed > self._began]
        if edits:
            return (
                f"{some(edits, 3)} changed while it ran; list a file that no test reads in 'untested_paths'"
            )

        job = spec.job
        entry = ReuseEntry(
            run=result.run,
            stored_at=time.time(),
            inputs=_with_libraries(inputs, libraries),
            environment=environment,
            values=values,
            gpus=judgement.gpus,
            gpu_hours=job.nodes * job.gpus * judgement.attempt.run_seconds / 3600,
            rejected_with=self._golden_id(spec) if judgement.is_rejected else None,
            commit=result.commit,
            finished_at=result.finished_at,
        )
        entry = without_secrets(entry, [self._env.get(name, "") for name in spec.secrets])
        text = json.dumps(to_json(entry))
        write_atomic(path, json.dumps({"digest": short_hash(path.name + text, 32), "entry": text}))
        return ""

    def _obstacle(self, entry: ReuseEntry, spec: JobSpec, planned: PlannedInputs) -> str:
        """Return why the entry cannot stand for a run of the planned job, or nothing if it can."""
        with self._lock:
            libraries = self._other_files.libraries(spec, entry.environment)
        planned = replace(planned, inputs=_with_libraries(planned.inputs, libraries))
        recorded = replace(entry.inputs, environment=entry.environment)
        if changes := differences(recorded, planned, strict=True):
            return f"what changed: {changes}"
        if obstacle := self._unidentified(spec, planned, entry.environment):
            return obstacle
        if not entry.values.can_be_judged_by(spec.case.checks):
            return "what changed: METRICS or METRIC_SOURCE"
        if entry.rejected_with == self._golden_id(spec):
            return "the job's own script rejected them"
        return ""

    def _unidentified(self, spec: JobSpec, planned: PlannedInputs, environment: Environment) -> str:
        """Return why a later command could not tell whether the job's environment is still the same."""
        now = planned.observe(environment)
        if spec.image and not (now and environment.image_id):
            return f"the content of the image {spec.image} is not known; name it by its digest"
        if not spec.image and not (now and environment.is_complete):
            return "the Python that it uses cannot be looked at without running it"
        if now and environment.gpu and not now.gpu:
            return "nvidia-smi names no GPU here"
        return ""

    def _inputs(self, spec: JobSpec, planned: PlannedInputs) -> Inputs:
        settings = {**planned.inputs.settings, "ci-gen's version": __version__}
        return replace(planned.inputs, settings=settings, other_files=self._other_files.digests(spec))

    def _path(self, owner: str, spec: JobSpec, inputs: Inputs) -> Path:
        return self._settings.path / owner / folder_name(spec.job.id) / f"{inputs.digest()}.json"

    def _red_mark(self, entry: Path, spec: JobSpec) -> Path:
        """Return the file which says that this pipeline has judged these inputs red, by the same criteria."""
        judged = (self._pipeline.run, self._planner.criteria(spec))
        return entry.with_suffix(f".{short_hash(repr(judged), 16)}.red")

    def _golden_id(self, spec: JobSpec) -> str:
        return self._planner.criteria(spec).golden or "none"

    def _newest_in(self, folder: Path) -> list[ReuseEntry]:
        entries = filter(None, map(self._read, folder.glob("*.json")))
        return sorted(entries, key=lambda entry: entry.stored_at)[-1:]

    def _read(self, path: Path) -> ReuseEntry | None:
        """One that is damaged, too old or from an earlier release is as good as none."""
        with contextlib.suppress(InputError, ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads(read_text(path))
            if stored["digest"] == short_hash(path.name + stored["entry"], 32):
                entry = from_json(ReuseEntry, json.loads(stored["entry"]))
                return entry if abs(time.time() - entry.stored_at) < self._settings.max_age else None
        return None

    def _clear_old(self) -> None:
        with contextlib.suppress(OSError):
            for path in list(self._settings.path.glob(f"*/*/{'[0-9a-f]' * _KEY_LENGTH}.*")):
                with contextlib.suppress(OSError):
                    if time.time() - path.stat().st_mtime > self._settings.max_age:
                        path.unlink()
                        os.rmdir(path.parent)
                        os.rmdir(path.parent.parent)


def has_failed_timing(verdicts: Sequence[Verdict], checks: Checks) -> bool:
    """Say whether a time or a throughput failed. That may be the node's fault, so only a new run can tell."""
    failures = (metric for verdict in verdicts for metric in verdict.failures)
    return any(one.finding is Finding.MISMATCH and checks.rule(one.metric).kind.is_speed for one in failures)


def _can_be_reused(spec: JobSpec) -> bool:
    case = spec.case
    has_other_purpose = case.not_compared or spec.options.record_checkpoints or case.kind is TestType.RELEASE
    return not (has_other_purpose or spec.is_isolated or spec.same_as)


def _with_libraries(inputs: Inputs, libraries: Mapping[str, Stamp]) -> Inputs:
    digest = short_hash(
        repr(sorted((name, stamp.size, stamp.modified) for name, stamp in libraries.items())), 32
    )
    return replace(inputs, other_files={**inputs.other_files, _LIBRARIES: digest})
