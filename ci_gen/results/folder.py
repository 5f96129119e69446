"""Owns every name under the results folder."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.records import to_json
from ci_gen.results.names import SUBMISSION_FILE, folder_in
from ci_gen.results.result import Result, parse_result

RESULT_FILE = "result.json"


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @classmethod
    def of(cls, results: Path, job_id: str) -> JobFolder:
        return cls(folder_in(results, job_id))

    @property
    def result_file(self) -> Path:
        return self.path / RESULT_FILE

    @property
    def submission_file(self) -> Path:
        return self.path / SUBMISSION_FILE

    @property
    def scratch(self) -> Path:
        """Beside the job's folder, not in it, so that checkpoints never become CI artifacts."""
        return self.path.parent / ".scratch" / self.path.name

    @property
    def reference(self) -> JobFolder:
        """The attempts of the job that SAME_AS names."""
        return JobFolder(self.path / "reference")

    @property
    def earlier_records(self) -> Path:
        """Beside the job's folder, so that they never become CI artifacts."""
        return self.path.parent / ".records" / self.path.name.replace("=", "@")

    @property
    def reused_values(self) -> Path:
        """Takes the place of the attempts, where an earlier run's values were judged."""
        return self.path / "reused-values.json"

    def attempt(self, number: int) -> Path:
        return self.path / f"attempt-{number}"

    def log(self, number: int) -> Path:
        return self.attempt(number) / "log.txt"

    def log_size_file(self, number: int) -> Path:
        """Holds the log's size when the launcher ended the job. What follows is only the noise of that."""
        return self.attempt(number) / ".log-size"

    def output(self, number: int) -> Path:
        return self.attempt(number) / "output"

    def candidate(self, repeat: int) -> Path:
        return self.path / f"candidate-{repeat}.json"

    def set_aside(self) -> None:
        """Stop the result from standing for the job, while a new run is on its way."""
        with contextlib.suppress(FileNotFoundError):
            self.result_file.replace(self.set_aside_file)

    def restore_red(self) -> None:
        """After a launch that was refused."""
        with contextlib.suppress(InputError):
            if not self.result_file.exists() and (last := self.last_result()) and last.status.exit_code:
                self.set_aside_file.replace(self.result_file)

    def last_result(self) -> Result | None:
        """Also one that was set aside, unless a newer job is on the cluster."""
        if self.result_file.exists():
            return self.read_result()
        return read_result(self.set_aside_file) if self.is_only_set_aside() else None

    def is_only_set_aside(self) -> bool:
        """Whether a launch set the result aside, and has no job on the cluster."""
        return self.set_aside_file.exists() and not self.submission_file.exists()

    def forget_result(self) -> None:
        for path in (self.result_file, self.set_aside_file, *self.path.glob("candidate-*.json")):
            path.unlink(missing_ok=True)

    @property
    def set_aside_file(self) -> Path:
        return self.path / ".earlier-result.json"

    def is_red(self) -> bool:
        """A job that began and left no readable result is red too."""
        try:
            return self.read_result().status.exit_code != 0
        except InputError:
            return self.result_file.exists() or self.attempt(1).exists()

    def write_result(self, result: Result) -> None:
        data = {"format_version": result.format_version} | to_json(result)
        write_atomic(self.result_file, json.dumps(data, indent=1, ensure_ascii=False) + "\n")

    def read_result(self) -> Result:
        return read_result(self.result_file)


def read_result(path: Path) -> Result:
    try:
        return parse_result(read_text(path))
    except ValueError as error:
        raise bad_input(str(error), "Upgrade ci-gen, or run the job again.", Position.of(path)) from None


def create_results_folder(results: Path) -> None:
    """A new one keeps itself out of git."""
    if not results.exists():
        write_atomic(results / ".gitignore", "*\n")
