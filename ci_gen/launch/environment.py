"""Reads the environment that a job saw, and looks at the same environment again without running a job."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import CiGenError
from ci_gen.base.file_ids import content_id, stamp_of
from ci_gen.base.job_outputs import SOURCE_SUFFIXES
from ci_gen.base.limits import MIB
from ci_gen.base.snapshot import Snapshot
from ci_gen.clusters.backend import open_backend, read_note
from ci_gen.clusters.containers import is_image_file
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import HERE
from ci_gen.judge.output import detected_driver, detected_gpus
from ci_gen.plan.case import job_texts
from ci_gen.plan.change_impact import named_paths
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import IMAGE_FILE, Environment, Interpreter, PythonReport, with_pythons
from ci_gen.runscript.render import observer_library

# A record may have been downloaded, so it must not be able to name just any program to start.
_PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*t?")


class EnvironmentProbe:
    """Observes environments for one command. Each question is asked once, however many jobs have it."""

    def __init__(self, snapshot: Snapshot, env: Mapping[str, str]) -> None:
        self._location = snapshot.location
        self._code_files = snapshot.files.keys()
        self._env = env
        self._answers: dict[tuple[str, ...], str | None] = {}
        self._lock = threading.Lock()

    def read(self, spec: JobSpec, attempt: Path, image_id: str | None) -> Environment:
        """Return what an attempt's files say of its environment. `image_id` is what the launcher saw."""
        output = attempt / "output" / spec.output_folder
        folder = output / "environment"
        reported = self._reports(sorted(folder.glob("python-*")))
        # Of several Pythons, the trainer's is taken to be the one with the most packages.
        reported.sort(key=lambda report: -len(report.packages))
        asked = self._reports(sorted(folder.glob("asked-*")))
        use = spec.python
        reports = reported if use.may_go_unseen else reported + asked
        environment = Environment(
            image_id=image_id or read_note(attempt / IMAGE_FILE),
            gpu=", ".join(detected_gpus(output, spec.job.tasks)) or None,
            driver=detected_driver(output, spec.job.tasks),
            cpu=read_note(folder / "cpu") or None,
            is_complete=folder.is_dir() and not use.may_go_unseen and bool(reports or not use.is_expected),
            programs=self._programs(spec),
        )
        environment = with_pythons(environment, [self._with_origin(spec, report) for report in reports])
        if spec.cluster.common.host:
            return environment
        if spec.cluster.traits.is_this_machine:
            is_visible = (
                bool(environment.image_id)
                if spec.image
                else all(map(self._outlasts_job, environment.interpreters))
            )
        else:
            # A scheduler's nodes share this machine's Python only if it looks the same from here.
            now = self.look_again(spec, environment)
            is_visible = now is not None and now.digest() == environment.digest()
        return replace(environment, is_visible=is_visible)

    def look_again(self, spec: JobSpec, recorded: Environment) -> Environment | None:
        """Return a recorded environment as it is now, or None if it cannot be seen from here.

        The GPUs and the driver of a scheduler's nodes cannot be seen, and are taken to be as they were.
        """
        recorded = replace(recorded, programs=self._programs(spec))
        now: Environment | None = recorded
        if spec.image:
            image_id = self.image_id(spec)
            now = replace(recorded, image_id=image_id) if image_id else None
        elif recorded.interpreters:
            reports = [self._ask_python(spec, interpreter) for interpreter in recorded.interpreters]
            now = with_pythons(recorded, [report for report in reports if report]) if all(reports) else None
        if now is None or not spec.cluster.traits.is_this_machine:
            return now
        now = replace(now, cpu=self._bash(spec, "ci_gen_cpu") or None)
        if recorded.gpu:
            now = replace(
                now, gpu=self._gpu_fact(spec, "name"), driver=self._gpu_fact(spec, "driver_version")
            )
        return now

    def image_id(self, spec: JobSpec, *, afresh: bool = False) -> str | None:
        """Return what identifies the content of the job's image, if that can be known without a job."""
        image = spec.image
        if not image:
            return None
        if spec.cluster.traits.is_this_machine:
            engine = spec.cluster.common.container
            found = self._run(spec, engine, "image", "inspect", "--format", "{{.Id}}", image, afresh=afresh)
            return f"sha256:{found.removeprefix('sha256:')}" if found else None
        if pinned := re.search(r"@(sha256:[0-9a-f]{64})$", image):
            return pinned[1]
        if is_image_file(image) and not spec.cluster.common.host:
            # Hashing many gigabytes for each job would cost more than it tells.
            stamp = stamp_of(self._location.root / image, follow_links=True)
            return f"file:{stamp.modified // 1000:x}-{stamp.size:x}" if stamp else None
        return None

    def _programs(self, spec: JobSpec) -> dict[str, str] | None:
        """Return the ids of the built programs that the job names. They are no part of the snapshot."""
        if not spec.uses_checkout:
            return None
        found = {}
        for name in sorted(set(named_paths(spec.job, spec.case))):
            path = self._location.root / name
            if name in self._code_files:
                continue
            if os.path.isabs(name) or not os.path.isfile(path) or _PYTHON_NAME.fullmatch(path.name):
                continue
            if name.endswith((*SOURCE_SUFFIXES, ".so")) or os.access(path, os.X_OK):
                found[name] = content_id(path)
        return found

    def _outlasts_job(self, interpreter: Interpreter) -> bool:
        """Say whether the Python is still there. One in the job's scratch space or copy is not."""
        paths = (
            self._location.root / name for name in (interpreter.executable, *interpreter.package_folders)
        )
        return bool(_PYTHON_NAME.fullmatch(os.path.basename(interpreter.executable))) and all(
            map(os.path.exists, paths)
        )

    def _with_origin(self, spec: JobSpec, report: PythonReport) -> PythonReport:
        if spec.image or spec.cluster.common.host:
            return report
        executable = self._location.root.resolve() / report.interpreter.executable
        on_path = self._on_path(executable.name)
        is_named = any(
            f"{executable.parent.parent.name}/bin/" in text for text in job_texts(spec.job, spec.case)
        )
        is_from_path = on_path is not None and _is_same_path(on_path, executable) and not is_named
        return replace(report, interpreter=replace(report.interpreter, is_from_path=is_from_path))

    def _on_path(self, program: str) -> Path | None:
        found = shutil.which(program, path=self._env.get("PATH"))
        return Path(found) if found else None

    def _reports(self, files: list[Path]) -> list[PythonReport]:
        texts = (os.fsdecode(HERE.read(file, MIB) or b"") for file in files)
        return [report for report in map(self._parse, texts) if report]

    def _parse(self, text: str) -> PythonReport | None:
        return PythonReport.parse(text, self._location.root, self._location.top)

    def _ask_python(self, spec: JobSpec, interpreter: Interpreter) -> PythonReport | None:
        if not _PYTHON_NAME.fullmatch(os.path.basename(interpreter.executable)):
            return None

        def path(name: str) -> str:
            return shlex.quote(os.path.normpath(self._location.root.resolve() / name))

        executable = self._location.root.resolve() / interpreter.executable
        on_path = self._on_path(executable.name) if interpreter.is_from_path else executable
        if on_path is None:
            return None
        if not _is_same_path(on_path, executable):  # another environment is active
            return self._parse(self._bash(spec, f'{shlex.quote(str(on_path))} -c "$ci_gen_observer"') or "")
        # A folder that is gone was the job's own, such as one in its scratch space.
        checks = [f"[[ -d {path(folder)} ]]" for folder in interpreter.package_folders]
        folders = " ".join(map(path, interpreter.folders))
        command = f'{path(interpreter.executable)} -I -S -c "$ci_gen_observer" {folders}'
        return self._parse(self._bash(spec, " && ".join([*checks, command])) or "")

    def _gpu_fact(self, spec: JobSpec, name: str) -> str | None:
        listed = self._run(spec, "nvidia-smi", f"--query-gpu={name}", "--format=csv,noheader") or ""
        return ", ".join(dict.fromkeys(line.strip() for line in listed.splitlines())) or None

    def _bash(self, spec: JobSpec, command: str) -> str | None:
        return self._run(spec, "bash", "-c", f"{observer_library()}\n{command}")

    def _run(self, spec: JobSpec, *argv: str, afresh: bool = False) -> str | None:
        """Return what a command prints on the cluster's host, or None if it fails."""
        key = (spec.cluster.common.host, *argv)
        with self._lock:
            if afresh or key not in self._answers:
                try:
                    host = open_backend(spec.cluster, self._env).host
                    host.connect()
                    reply = host.run(argv)
                    self._answers[key] = os.fsdecode(reply.output).strip() if reply.ok else None
                except (CiGenError, Unreachable):
                    self._answers[key] = None
            return self._answers[key]


def _is_same_path(first: Path, second: Path) -> bool:
    """Compare their folders. The Pythons of two virtual environments are links to the same program."""
    return first.parent.resolve() == second.parent.resolve()
