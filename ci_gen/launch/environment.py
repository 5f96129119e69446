"""Reads the environment that a job saw, and inspects the same environment again without running a job.

The environment is the image, the Pythons and their packages, the built programs and the hardware.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import CiGenError
from ci_gen.base.file_ids import content_id, stamp_of
from ci_gen.base.job_outputs import SOURCE_SUFFIXES
from ci_gen.base.limits import MIB
from ci_gen.base.snapshot import Snapshot
from ci_gen.clusters.backend import open_backend, read_small_file
from ci_gen.clusters.containers import is_image_file
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.judge.output import detected_driver, detected_gpus
from ci_gen.plan.case import job_texts
from ci_gen.plan.change_impact import named_paths
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import IMAGE_FILE, Environment, Interpreter, PythonReport, with_pythons
from ci_gen.runscript.render import observer_library

# A record may have been downloaded, so it must not be able to name just any program to start.
_PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*t?")
_IMAGE_DIGEST = re.compile(r"@(sha256:[0-9a-f]{64})$")


class EnvironmentInspector:
    """Inspects the environments of one command's jobs. The jobs share the output of each shell command."""

    def __init__(self, snapshot: Snapshot, env: Mapping[str, str]) -> None:
        self._location = snapshot.location
        self._code_files = snapshot.files.keys()
        self._env = env
        self._command_outputs: dict[tuple[str, ...], str | None] = {}  # by host and arguments
        self._lock = threading.Lock()

    # What a job saw

    def read_attempt(self, spec: JobSpec, attempt: Path, image_id: str | None) -> Environment:
        """Return the environment that is recorded in an attempt's folder.

        `image_id` is the id that the launcher saw, if any. It takes precedence over the recorded one.
        """
        output = attempt / "output" / spec.output_folder
        folder = output / "environment"
        reports = self._python_reports(spec, folder)

        python = spec.python
        lacks_report = python.is_expected and not reports
        is_complete = folder.is_dir() and not python.may_go_unseen and not lacks_report
        gpus = detected_gpus(output, spec.job.tasks)
        environment = Environment(
            image_id=image_id or read_small_file(attempt / IMAGE_FILE),
            gpu=", ".join(gpus) or None,
            driver=detected_driver(output, spec.job.tasks),
            cpu=read_small_file(folder / "cpu") or None,
            is_complete=is_complete,
            programs=self._program_ids(spec),
        )
        reports = [self._mark_if_from_path(spec, report) for report in reports]
        environment = with_pythons(environment, reports)
        return replace(environment, is_visible=self._is_visible(spec, environment))

    def _python_reports(self, spec: JobSpec, folder: Path) -> list[PythonReport]:
        """Return the reports on the job's Pythons, with the trainer's first."""
        reports = self._read_reports(folder, "python-*")  # from the Pythons that the job started
        # Of several Pythons, the trainer's is taken to be the one with the most packages.
        reports.sort(key=lambda report: -len(report.packages))
        if not spec.python.may_go_unseen:
            reports += self._read_reports(folder, "asked-*")  # from those that the run script asked
        return reports

    def _read_reports(self, folder: Path, pattern: str) -> list[PythonReport]:
        reports = []
        for file in sorted(folder.glob(pattern)):
            content = THIS_MACHINE.read(file, MIB) or b""
            report = self._parse_report(os.fsdecode(content))
            if report:
                reports.append(report)
        return reports

    def _parse_report(self, text: str) -> PythonReport | None:
        return PythonReport.parse(text, self._location.root, self._location.top)

    def _mark_if_from_path(self, spec: JobSpec, report: PythonReport) -> PythonReport:
        """Return the report, noting whether the job got this Python through the launcher's PATH."""
        if spec.image or spec.cluster.common.host:
            return report
        executable = self._location.root.resolve() / report.interpreter.executable
        on_path = self._which(executable.name)
        is_on_path = on_path is not None and _in_same_folder(on_path, executable)

        bin_folder = f"{executable.parent.parent.name}/bin/"  # such as ".venv/bin/"
        is_named_by_job = any(bin_folder in text for text in job_texts(spec.job, spec.case))

        interpreter = replace(report.interpreter, is_from_path=is_on_path and not is_named_by_job)
        return replace(report, interpreter=interpreter)

    def _is_visible(self, spec: JobSpec, environment: Environment) -> bool:
        """Return whether this machine has the job's image or Pythons, and so would see them change.

        Only then can a later command check here whether the result's environment is still today's.
        """
        if spec.cluster.common.host:
            return False
        if not spec.cluster.traits.is_this_machine:
            # A scheduler's nodes share this machine's Python only if it looks the same from here.
            current = self.inspect_now(spec, environment)
            return current is not None and current.digest() == environment.digest()
        if spec.image:
            return bool(environment.image_id)
        return all(self._still_exists(interpreter) for interpreter in environment.interpreters)

    def _still_exists(self, interpreter: Interpreter) -> bool:
        """Return whether the Python is still there. One in the job's scratch space or copy is not."""
        if not _is_python(interpreter.executable):
            return False
        names = (interpreter.executable, *interpreter.package_folders)
        return all(os.path.exists(self._location.root / name) for name in names)

    # What a job would see now

    def inspect_now(self, spec: JobSpec, recorded: Environment) -> Environment | None:
        """Return a recorded environment as it is now, or None if it cannot be seen from here.

        The GPUs and the driver of a scheduler's nodes cannot be seen, and are taken to be as they were.
        """
        current = replace(recorded, programs=self._program_ids(spec))
        if spec.image:
            image_id = self.image_id(spec)
            if not image_id:
                return None
            current = replace(current, image_id=image_id)
        else:
            reports = []
            for interpreter in recorded.interpreters:
                report = self._inspect_python(spec, interpreter)
                if report is None:
                    return None
                reports.append(report)
            current = with_pythons(current, reports)

        if not spec.cluster.traits.is_this_machine:
            return current
        cpu = self._run_with_observer(spec, "ci_gen_cpu")
        current = replace(current, cpu=cpu or None)
        if recorded.gpu:
            gpu = self._query_gpus(spec, "name")
            driver = self._query_gpus(spec, "driver_version")
            current = replace(current, gpu=gpu, driver=driver)
        return current

    def image_id(self, spec: JobSpec, *, refresh: bool = False) -> str | None:
        """Return what identifies the content of the job's image, if that can be known without a job.

        With `refresh`, the container engine is asked again even if it has answered before.
        """
        image = spec.image
        if not image:
            return None

        if spec.cluster.traits.is_this_machine:
            engine = spec.cluster.common.container
            command = (engine, "image", "inspect", "--format", "{{.Id}}", image)
            engine_id = self._run(spec, command, refresh=refresh)
            if not engine_id:
                return None
            return "sha256:" + engine_id.removeprefix("sha256:")

        pinned = _IMAGE_DIGEST.search(image)
        if pinned:
            return pinned[1]

        if is_image_file(image) and not spec.cluster.common.host:
            # Its time and size stand for its content, since hashing many gigabytes for each job is too slow.
            stamp = stamp_of(self._location.root / image, follow_links=True)
            if stamp:
                return f"file:{stamp.modified // 1000:x}-{stamp.size:x}"
        return None

    def _program_ids(self, spec: JobSpec) -> dict[str, str] | None:
        """Return the ids of the built programs that the job names. They are no part of the snapshot."""
        if not spec.uses_checkout:
            return None
        ids = {}
        for name in sorted(set(named_paths(spec.job, spec.case))):
            if name in self._code_files or os.path.isabs(name):
                continue
            path = self._location.root / name
            if not os.path.isfile(path) or _is_python(path.name):
                continue
            if name.endswith((*SOURCE_SUFFIXES, ".so")) or os.access(path, os.X_OK):
                ids[name] = content_id(path)
        return ids

    def _inspect_python(self, spec: JobSpec, interpreter: Interpreter) -> PythonReport | None:
        """Return a new report on the Python that the job would use in place of the recorded one."""
        if not _is_python(interpreter.executable):
            return None
        command = self._report_command(interpreter)
        if command is None:
            return None
        return self._parse_report(self._run_with_observer(spec, command))

    def _report_command(self, interpreter: Interpreter) -> str | None:
        """Return the shell command that prints a Python's report, or None if PATH no longer has it."""
        root = self._location.root.resolve()
        if interpreter.is_from_path:
            executable = root / interpreter.executable
            on_path = self._which(executable.name)
            if on_path is None:
                return None
            if not _in_same_folder(on_path, executable):
                # Another virtual environment is active, so the job would use that one.
                return f'{shlex.quote(str(on_path))} -c "$ci_gen_observer"'

        def quoted_path(name: str) -> str:
            return shlex.quote(os.path.normpath(root / name))

        # The command must fail if a folder is gone. It was the job's own, such as one in its scratch space.
        steps = [f"[[ -d {quoted_path(folder)} ]]" for folder in interpreter.package_folders]
        search_path = " ".join(quoted_path(folder) for folder in interpreter.folders)
        steps.append(f'{quoted_path(interpreter.executable)} -I -S -c "$ci_gen_observer" {search_path}')
        return " && ".join(steps)

    def _query_gpus(self, spec: JobSpec, field: str) -> str | None:
        """Return the distinct values that nvidia-smi gives for one field of the GPUs, joined by commas."""
        command = ("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader")
        output = self._run(spec, command) or ""
        values = dict.fromkeys(line.strip() for line in output.splitlines())
        return ", ".join(values) or None

    # Running commands

    def _which(self, program: str) -> Path | None:
        """Return where the launcher's PATH finds the program."""
        path = shutil.which(program, path=self._env.get("PATH"))
        if not path:
            return None
        return Path(path)

    def _run_with_observer(self, spec: JobSpec, command: str) -> str:
        """Return what a bash command prints, or "" if it fails. It can use the definitions in observe.sh."""
        script = f"{observer_library()}\n{command}"
        return self._run(spec, ("bash", "-c", script)) or ""

    def _run(self, spec: JobSpec, argv: Sequence[str], *, refresh: bool = False) -> str | None:
        """Return what a command prints on the cluster's host, or None if it fails. The answer is cached."""
        key = (spec.cluster.common.host, *argv)
        with self._lock:
            if refresh or key not in self._command_outputs:
                self._command_outputs[key] = self._run_uncached(spec, argv)
            return self._command_outputs[key]

    def _run_uncached(self, spec: JobSpec, argv: Sequence[str]) -> str | None:
        try:
            host = open_backend(spec.cluster, self._env).host
            host.connect()
            reply = host.run(argv)
        except (CiGenError, Unreachable):
            return None
        if not reply.ok:
            return None
        return os.fsdecode(reply.output).strip()


def _is_python(executable: str) -> bool:
    """Return whether the file has the name of a Python interpreter."""
    return bool(_PYTHON_NAME.fullmatch(os.path.basename(executable)))


def _in_same_folder(first: Path, second: Path) -> bool:
    """Return whether two programs are in the same folder.

    Comparing the files would not do: the Pythons of two virtual environments are links to the same one.
    """
    return first.parent.resolve() == second.parent.resolve()
