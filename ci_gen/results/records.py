"""A job's records: one for each time that it ran or was judged. None is ever changed.

The job's own folder shows the latest. Before a command replaces that, it is linked into `.records/`.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.files import file_error, read_text
from ci_gen.base.text import short_hash
from ci_gen.results.folder import RESULT_FILE, JobFolder, read_result
from ci_gen.results.result import Result

_VALUE_FILES = ("candidate-*.json",)
_RUN_FILES = ("attempt-*", "reference", "reused-values.json")


@dataclass(frozen=True)
class Record:
    result: Result
    folder: JobFolder  # holds its candidates, and its logs for as long as those are kept

    @property
    def has_output(self) -> bool:
        """Whether the files that its last attempt wrote are still there."""
        attempts = self.result.attempts
        return bool(attempts) and self.folder.output(attempts[-1].number).is_dir()


def records_of(folder: JobFolder) -> Iterator[Record]:
    """Yield the job's records, the newest first. An earlier one that is damaged is passed over."""
    earlier = _earlier_folders(folder)
    if folder.result_file.exists():
        yield Record(folder.read_result(), folder)
        earlier = [path for path in earlier if not _is_copy_of(path, folder.result_file)]
    elif folder.set_aside_file.exists() and not any(
        _is_copy_of(path, folder.set_aside_file) for path in earlier
    ):
        yield Record(read_result(folder.set_aside_file), folder)
    for path in earlier:
        with contextlib.suppress(InputError):
            yield Record(JobFolder(path).read_result(), JobFolder(path))


def keep_latest(folder: JobFolder) -> None:
    """Add what the job's folder shows to its earlier records, unless it is there already."""
    result_file = folder.result_file if folder.result_file.exists() else folder.set_aside_file
    digest = _digest(result_file)
    earlier = _earlier_folders(folder)
    if digest is None or (earlier and earlier[0].name.endswith(digest)):
        return
    # The attempts here may be those of a later job, which has left no result yet.
    has_own_attempts = not folder.submission_file.exists()
    number = int(earlier[0].name.partition("-")[0]) + 1 if earlier else 1
    destination = folder.earlier_records / f"{number:06}-{digest}"
    try:
        folder.earlier_records.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.earlier_records) as staging:
            copy = Path(staging, "record")
            copy.mkdir()
            _link(result_file, copy / RESULT_FILE)
            _link_all(folder.path, copy, _VALUE_FILES)
            if has_own_attempts:
                _link_all(folder.path, copy, _RUN_FILES)
            copy.rename(destination)
    except OSError as error:
        if not destination.exists():  # otherwise another launcher was first
            raise file_error("write", folder.earlier_records, error) from None


def clear_run_files(folder: JobFolder) -> None:
    """Remove the logs and output that the folder shows, so that none is taken for another run's."""
    for path in _matching(folder.path, _RUN_FILES):
        _remove(path)


def show_run_files(record: Record, folder: JobFolder) -> None:
    """Put a record's logs and output back into the job's own folder."""
    if record.folder != folder:
        clear_run_files(folder)
        folder.path.mkdir(parents=True, exist_ok=True)
        _link_all(record.folder.path, folder.path, _RUN_FILES)


def prune(
    folder: JobFolder, keep_logs: int, keep_values: int, is_at_branch_tip: Callable[[Result], bool]
) -> None:
    """Bound the space that the job's earlier records take.

    The newest `keep_logs` stay complete. Beyond those, each version of the code keeps the newest values
    that could be accepted, if it is among the last `keep_values` that ran or is the tip of a branch.
    """
    if len(_earlier_folders(folder)) <= keep_logs:
        return
    latest, *earlier = records_of(folder)
    versions = {_version(latest.result): 0}  # each with how many others have run since
    with_values = {_version(latest.result)} if latest.result.has_values else set()
    kept = {latest.folder.path}
    kept_commits = set()
    for position, record in enumerate(earlier):
        result, version = record.result, _version(record.result)
        age = versions.setdefault(version, len(versions))
        is_newest_values = result.has_values and version not in with_values
        if is_newest_values:
            with_values.add(version)
        if position < keep_logs or (is_newest_values and age == 0):
            kept.add(record.folder.path)
        elif is_newest_values and age < keep_values:
            kept.add(record.folder.path)
            clear_run_files(record.folder)
        elif is_newest_values and result.commit not in kept_commits and is_at_branch_tip(result):
            kept_commits.add(result.commit)
            kept.add(record.folder.path)
            clear_run_files(record.folder)
    for path in _earlier_folders(folder):
        if path not in kept:
            _remove(path)


def _version(result: Result) -> str:
    """Return what the records of one version of the code and of the test share, in one environment."""
    if result.job_inputs is None:
        return str(result.commit)
    code = result.job_inputs.code
    return f"{code.digest} {code.definitions} {result.hardware.cluster} {result.environment.digest()}"


def _earlier_folders(folder: JobFolder) -> list[Path]:
    return sorted(folder.earlier_records.glob("[0-9]" * 6 + "-*"), reverse=True)


def _digest(result_file: Path) -> str | None:
    try:
        return short_hash(read_text(result_file), 12)
    except InputError:
        return None


def _is_copy_of(record_folder: Path, result_file: Path) -> bool:
    return record_folder.name.partition("-")[2] == _digest(result_file)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern)]


def _link_all(source: Path, destination: Path, patterns: tuple[str, ...]) -> None:
    for path in _matching(source, patterns):
        if not path.is_dir():
            _link(path, destination / path.name)
            continue
        # A workload may leave a file that cannot be read, or a pipe. That must not stop the next run.
        with contextlib.suppress(shutil.Error):
            shutil.copytree(path, destination / path.name, symlinks=True, copy_function=_link)


def _link(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # the file is another user's, or the file system has no hard links
        shutil.copy2(source, destination)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()
