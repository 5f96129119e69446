"""Takes one job from its spec to its record: by running it, or by judging the values of an earlier run."""

from __future__ import annotations

import functools
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import shown
from ci_gen.base.files import write_atomic
from ci_gen.base.listing import CodeLocation
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import list_some
from ci_gen.clusters.backend import open_backend
from ci_gen.compare.reference import Reference
from ci_gen.golden.read import Golden
from ci_gen.judge.attempt import Judgement
from ci_gen.launch.checkout import CheckoutWatcher
from ci_gen.launch.code_versions import CodeVersions
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.measure import JobRunner
from ci_gen.launch.notes import settings_warnings
from ci_gen.launch.reproducibility import reproducibility_notes
from ci_gen.launch.result import blank_result, judged_result, outcome_digest, write_result
from ci_gen.launch.reuse import ReuseCache, has_failed_timing
from ci_gen.plan import megatron
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import Environment
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.inputs import PlannedInputs
from ci_gen.results.records import clear_run_files, keep_latest, prune
from ci_gen.results.result import Result, Status
from ci_gen.submit.interface import AttachInputs, SubmitContext, WarningStatus

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedJob:
    """A job with all that was read for it when the command began. Later edits have no effect on it."""

    spec: JobSpec
    inputs: PlannedInputs
    golden: Golden | None
    reference: Reference


@dataclass(frozen=True)
class _Verdict:
    """A result that is not written yet, and the judgement of the last attempt, which holds its values."""

    result: Result
    judgement: Judgement


@dataclass(frozen=True)
class Launcher:
    """Launches the jobs of one command, and holds what they share."""

    results: Path
    planner: InputPlanner
    watcher: CheckoutWatcher
    cache: ReuseCache | None
    versions: CodeVersions
    _updated_images: set[tuple[str, str]] = field(default_factory=set)  # the cluster's name and the image
    _image_lock: threading.Lock = field(default_factory=threading.Lock)

    def launch(self, job: PlannedJob, context: SubmitContext, on_run_ended: Callable[[], None]) -> Result:
        """Reuse the job's stored values or run it, then write its result and return that.

        `on_run_ended` is called as soon as a job that ran no longer needs the cluster.
        """
        began = time.monotonic()
        spec = job.spec
        folder = self._archive_latest_record(spec.job.id)
        folder.set_aside()
        for warning in settings_warnings(spec):
            context.on_status(WarningStatus(f"warning: {warning}"))

        # This comes before reuse, which would take a stale image's values for those of the new one.
        for submitted in spec.with_reference:
            self._update_image(submitted, context)

        runner = JobRunner(spec, job.reference, folder, context, self.versions)
        verdict = self._reuse(job, runner)
        if verdict is None:
            verdict = self._run(job, runner, on_run_ended)

        result = verdict.result
        inputs = job.inputs.inputs
        criteria = self.planner.criteria(spec)
        result = replace(
            result,
            seconds=result.seconds or _seconds_since(began),
            job_inputs=inputs.for_sharing(),
            inputs=outcome_digest(inputs, result.environment, criteria, self.planner, context.run),
        )
        result = replace(result, notes=(*reproducibility_notes(result, spec, folder), *result.notes))
        if self.cache and not context.stop.is_set():
            notes = self.cache.store(spec, job.inputs, verdict.judgement, result)
            result = replace(result, notes=(*result.notes, *notes))

        result = write_result(result, verdict.judgement, runner)
        self.prune(folder)
        return result

    def skip(self, job: Job, options: RunOptions, context: SubmitContext, reason: str) -> Result:
        """Write and return the result of a job that is skipped."""
        logger.debug("%s is skipped: %s", job.id, reason)
        result = blank_result(job, options, Status.SKIPPED, context, self.planner)
        result = replace(result, reason=reason)
        folder = self._archive_latest_record(job.id)
        folder.forget_result()
        folder.write_result(result)
        self.prune(folder)
        return result

    def prune(self, folder: JobFolder) -> None:
        """Delete those of the job's earlier records that exceed the project's limits."""
        prune_records(folder, self.planner.resolver.project.config)

    def _archive_latest_record(self, job_id: str) -> JobFolder:
        """Add what the job's folder holds to its earlier records, and return the folder."""
        folder = JobFolder.of(self.results, job_id)
        create_results_folder(self.results)
        keep_latest(folder)
        return folder

    def _update_image(self, spec: JobSpec, context: SubmitContext) -> None:
        """Have the cluster bring the job's image up to date, once for each command."""
        if not spec.image:
            return
        key = (spec.cluster.name, spec.image)
        with self._image_lock:
            if key in self._updated_images:
                return
            backend = open_backend(spec.cluster, context.env, context.stop)
            backend.update_image(spec.image, context.on_status)
            self._updated_images.add(key)

    def _reuse(self, job: PlannedJob, runner: JobRunner) -> _Verdict | None:
        """Judge the stored values of a run with the same inputs. Return None if the job has to run."""
        job_id = job.spec.job.id
        folder = runner.folder
        on_status = runner.context.on_status
        if folder.submission_file.exists():
            logger.debug("%s is not reused: it is still submitted, and may be attached to", job_id)
            return None
        if self.cache is None:
            logger.debug("%s is not reused: reuse is off for this project or command", job_id)
            return None
        entry = self.cache.find(job.spec, job.inputs, on_status)
        if entry is None:
            return None

        judgement = runner.judge_stored_values(entry.values)
        if has_failed_timing(judgement.score.verdicts, job.spec.case.checks):
            logger.debug("%s is not reused: the timing of run %s would fail", job_id, entry.run)
            on_status(f"not reusing the values of run {entry.run}, since their timing would fail")
            return None

        logger.debug("%s reuses the values of run %s, whose inputs were the same", job_id, entry.run)
        on_status(f"reusing the values of run {entry.run}, whose inputs were the same")
        judgement = replace(judgement, gpus=entry.gpus, driver=entry.environment.driver)
        clear_run_files(folder)
        write_atomic(folder.reused_values, entry.values.text())
        result = judged_result(runner, self.planner, job.golden, [judgement], entry.environment)
        result = replace(
            result,
            attempts=(),
            reused_from=entry.run,
            reused_commit=entry.commit,
            reused_finished_at=entry.finished_at,
            saved_gpu_hours=entry.gpu_hours,
        )
        return _Verdict(result, judgement)

    def _run(self, job: PlannedJob, runner: JobRunner, on_run_ended: Callable[[], None]) -> _Verdict:
        """Run the job on its cluster, and find out which of its inputs changed meanwhile."""
        began = time.monotonic()
        spec = job.spec
        inspector = self.planner.inspector
        image_before = inspector.image_id(spec, refresh=True)
        definitions_before = _read_definitions(spec)

        judgements = runner.run(self._attach_inputs(job, image_before))

        _restore_comparison(spec, definitions_before)
        changed_definitions = _changed_definitions(spec, definitions_before)
        on_run_ended()
        seconds = _seconds_since(began)
        runner.folder.reused_values.unlink(missing_ok=True)

        last = judgements[-1]
        changed_inputs = []
        environment = Environment(image_before)
        if not runner.context.stop.is_set():
            image_after = inspector.image_id(spec, refresh=True)  # The job may have pulled it.
            last_attempt = runner.folder.attempt(last.attempt.number)
            environment = inspector.read_attempt(spec, last_attempt, image_before or image_after)
            if image_before and image_before != image_after:
                changed_inputs.append("the image")
        changed_inputs += self._files_edited_meanwhile(job, changed_definitions)

        result = judged_result(runner, self.planner, job.golden, judgements, environment)
        result = replace(result, seconds=seconds)
        result = self._with_changes(result, changed_inputs, changed_definitions)
        return _Verdict(result, last)

    def _attach_inputs(self, job: PlannedJob, image_id: str | None) -> AttachInputs:
        """Return what the attempt loop needs to decide whether to attach to a job that is still submitted."""
        inputs = replace(job.inputs.inputs, environment=Environment(image_id))

        def read_environment(attempt: Path) -> Environment:
            return self.planner.inspector.read_attempt(job.spec, attempt, image_id=None)

        return AttachInputs(replace(job.inputs, inputs=inputs), read_environment)

    def _files_edited_meanwhile(self, job: PlannedJob, changed_definitions: Sequence[Path]) -> list[str]:
        """Return the files that the job could read, and that were edited after the snapshot was taken."""
        specs_in_checkout = [spec for spec in job.spec.with_reference if spec.uses_checkout]
        if not specs_in_checkout:
            return []
        edited = [name for name in self.watcher.edits() if job.inputs.reaches(name)]
        for spec in specs_in_checkout:
            config = spec.config_read_by_script
            if config and config in changed_definitions:
                edited.append(self.planner.impact.name(config))
        return edited

    def _with_changes(
        self, result: Result, changed_inputs: Sequence[str], changed_definitions: Sequence[Path]
    ) -> Result:
        """Add what changed while the job ran to its result. Outside CI, a changed input bars accepting."""
        notes = []
        for path in changed_definitions:
            notes.append(f"{shown(path)} changed while the job ran. If the job did that, restore it")
        if changed_inputs and not self.planner.is_in_ci:
            notes.append(
                f"{list_some(changed_inputs, 3)} changed while the job ran, so its values cannot be accepted "
                "or reused. If the job itself writes a file, add that to .gitignore"
            )
            result = replace(result, dirty=True, accept=None)
        return replace(result, notes=(*notes, *result.notes), changed_while_running=tuple(changed_inputs))


def _seconds_since(began: float) -> float:
    return round(time.monotonic() - began, 1)


def _read_definitions(spec: JobSpec) -> dict[Path, bytes | None]:
    """Return the content of the job's recipe, model config and golden, or None for one that is missing.

    They decide how the next job is judged, and a job that is not isolated may overwrite them.
    """
    paths: list[Path] = []
    for submitted in spec.with_reference:
        if submitted.is_isolated:
            continue
        paths.extend(submitted.definition_files)
        if submitted.golden_path:
            paths.append(submitted.golden_path)

    contents: dict[Path, bytes | None] = {}
    for path in paths:
        contents[path] = path.read_bytes() if path.is_file() else None
    return contents


def _changed_definitions(spec: JobSpec, before: Mapping[Path, bytes | None]) -> list[Path]:
    """Return the files whose content is no longer what `_read_definitions` gave before."""
    after = _read_definitions(spec)
    return [path for path in after if after[path] != before[path]]


def _restore_comparison(spec: JobSpec, definitions_before: Mapping[Path, bytes | None]) -> None:
    """Undo the edit by which Megatron-LM's runner switches off the comparison in a lightweight run.

    The script runs in a copy, but can still reach the checkout by a path in one of the project's files.
    """
    config = spec.config_read_by_script
    if config is None or not spec.case.lightweight:
        return
    content = definitions_before.get(config)
    if content:
        megatron.restore_comparison(config, content)


def prune_records(folder: JobFolder, config: Config) -> None:
    """Delete those of the job's earlier records that exceed the project's limits."""
    limits = config.record_limits
    is_at_branch_tip = functools.partial(_is_at_branch_tip, config.root)
    prune(folder, limits.keep_logs, limits.keep_values, is_at_branch_tip)


def _is_at_branch_tip(root: Path, result: Result) -> bool:
    """Return whether the result ran the code of a local branch, before or after that was committed."""
    if not result.commit or not git.head_commit(root):
        return False
    parent_of_tip = git.branch_tips(root)
    if not result.dirty:
        return result.commit in parent_of_tip

    if result.job_inputs is None:
        return False
    edits = result.job_inputs.code.edits
    if not edits:
        return False
    for tip, parent in parent_of_tip.items():
        if parent == result.commit and _commit_has_edits(root, tip, edits):
            return True
    return False


def _commit_has_edits(root: Path, commit: str, edits: Mapping[str, str]) -> bool:
    """Return whether the commit has each edited file with that id. A deleted file has the id ""."""
    committed = Snapshot.of_commit(CodeLocation.find(root), commit)
    if committed is None:
        return False
    return all(committed.files.get(name, "") == file_id for name, file_id in edits.items())
