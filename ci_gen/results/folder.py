"""A job's folder under the results folder: the paths in it, and reading and writing its result."""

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
    """The folder that holds one job's result, attempts and candidates for a golden."""

    path: Path

    @classmethod
    def of(cls, results: Path, job_id: str) -> JobFolder:
        """Return the job's folder under this results folder. It need not exist."""
        return cls(folder_in(results, job_id))

    @property
    def result_file(self) -> Path:
        return self.path / RESULT_FILE

    @property
    def submission_file(self) -> Path:
        """The record of a submitted job, which exists while the job may be on the cluster."""
        return self.path / SUBMISSION_FILE

    @property
    def set_aside_file(self) -> Path:
        """Where the previous result is kept while a new run is on its way."""
        return self.path / ".earlier-result.json"

    @property
    def scratch(self) -> Path:
        """The folder for checkpoints. It is outside the job's folder, so that they never become artifacts."""
        return self.path.parent / ".scratch" / self.path.name

    @property
    def reference(self) -> JobFolder:
        """The folder with the attempts of the job that SAME_AS names."""
        return JobFolder(self.path / "reference")

    @property
    def earlier_records(self) -> Path:
        """The folder of earlier records. It is outside the job's, so that they never become artifacts."""
        return self.path.parent / ".records" / self.path.name.replace("=", "@")

    @property
    def reused_values(self) -> Path:
        """The file that takes the place of the attempts when an earlier run's values were judged."""
        return self.path / "reused-values.json"

    def attempt(self, number: int) -> Path:
        return self.path / f"attempt-{number}"

    def log(self, number: int) -> Path:
        return self.attempt(number) / "log.txt"

    def log_size_file(self, number: int) -> Path:
        """Return the file with the log's size when the launcher ended the job. The log's rest is noise."""
        return self.attempt(number) / ".log-size"

    def output(self, number: int) -> Path:
        return self.attempt(number) / "output"

    def candidate(self, repeat: int) -> Path:
        """Return the file with one repeat's values, which can be accepted as a golden."""
        return self.path / f"candidate-{repeat}.json"

    def set_aside(self) -> None:
        """Move the result away, so that it does not stand for the job while a new run is on its way."""
        with contextlib.suppress(FileNotFoundError):
            self.result_file.replace(self.set_aside_file)

    def restore_failed_result(self) -> None:
        """Put back a failed result that was set aside. This is for after a launch that was refused."""
        if self.result_file.exists():
            return
        with contextlib.suppress(InputError):
            result = self.last_result()
            if result and result.status.exit_code != 0:
                self.set_aside_file.replace(self.result_file)

    def last_result(self) -> Result | None:
        """Return the result, or else the one that was set aside, unless a newer job is on the cluster."""
        if self.result_file.exists():
            return self.read_result()
        if self.is_only_set_aside():
            return read_result(self.set_aside_file)
        return None

    def is_only_set_aside(self) -> bool:
        """Return whether a launch set the result aside, and has no job on the cluster."""
        return self.set_aside_file.exists() and not self.submission_file.exists()

    def forget_result(self) -> None:
        """Delete the result, the one that was set aside, and the candidates."""
        for path in (self.result_file, self.set_aside_file, *self.path.glob("candidate-*.json")):
            path.unlink(missing_ok=True)

    def is_red(self) -> bool:
        """Return whether the job failed. One that began and left no readable result counts as failed."""
        try:
            return self.read_result().status.exit_code != 0
        except InputError:
            return self.result_file.exists() or self.attempt(1).exists()

    def write_result(self, result: Result) -> None:
        """Write result.json atomically, with the format's version as its first key."""
        data = {"format_version": result.format_version} | to_json(result)
        write_atomic(self.result_file, json.dumps(data, indent=1, ensure_ascii=False) + "\n")

    def read_result(self) -> Result:
        """Return the job's result, or raise InputError if it is missing or damaged."""
        return read_result(self.result_file)


def read_result(path: Path) -> Result:
    """Return the result in a file, or raise InputError if it is missing or damaged."""
    try:
        return parse_result(read_text(path))
    except ValueError as error:
        raise bad_input(str(error), "Upgrade ci-gen, or run the job again.", Position.of(path)) from None


def create_results_folder(results: Path) -> None:
    """Create the results folder if it is missing, with a .gitignore that keeps it out of git."""
    if not results.exists():
        write_atomic(results / ".gitignore", "*\n")
