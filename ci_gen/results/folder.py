"""Owns every name under the results folder."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.records import to_json
from ci_gen.results.names import folder_name
from ci_gen.results.result import Result, parse_result

RESULT_FILE = "result.json"


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @classmethod
    def of(cls, results: Path, job_id: str) -> JobFolder:
        return cls(results / folder_name(job_id))

    @property
    def result_file(self) -> Path:
        return self.path / RESULT_FILE

    @property
    def submission_file(self) -> Path:
        return self.path / "submission.json"

    @property
    def scratch(self) -> Path:
        """Beside the job's folder, not in it, so that checkpoints never become CI artifacts."""
        return self.path.parent / ".scratch" / self.path.name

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

    def forget_result(self) -> None:
        for path in (self.result_file, *self.path.glob("candidate-*.json")):
            path.unlink(missing_ok=True)

    def forget_pass(self) -> None:
        """Comes before anything that can fail, so that an old pass never stands for a new run.

        A red result stays until the job begins, since its candidates cost GPU time.
        """
        if self.result_file.exists() and not self.is_red():
            self.forget_result()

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
        try:
            return parse_result(read_text(self.result_file))
        except ValueError as error:
            remedy = "Upgrade ci-gen, or run the job again."
            raise bad_input(str(error), remedy, Position.of(self.result_file)) from None


def create_results_folder(results: Path) -> None:
    """A new one keeps itself out of git."""
    if not results.exists():
        write_atomic(results / ".gitignore", "*\n")
