"""A job's records: one for each time that it ran or was judged. None is ever changed.

The job's own folder shows the latest. Before a command replaces that, it is linked into `.records/`.
"""

from __future__ import annotations

import contextlib
import logging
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

logger = logging.getLogger(__name__)

_VALUE_FILES = ("candidate-*.json",)
_RUN_FILES = ("attempt-*", "reference", "reused-values.json")


@dataclass(frozen=True)
class Record:
    """One result of a job, with the folder that holds its files."""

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
    elif folder.set_aside_file.exists():
        is_among_earlier = any(_is_copy_of(path, folder.set_aside_file) for path in earlier)
        if not is_among_earlier:
            yield Record(read_result(folder.set_aside_file), folder)
    for path in earlier:
        record_folder = JobFolder(path)
        with contextlib.suppress(InputError):
            yield Record(record_folder.read_result(), record_folder)


def keep_latest(folder: JobFolder) -> None:
    """Add what the job's folder shows to its earlier records, unless it is there already."""
    result_file = folder.result_file
    if not result_file.exists():
        result_file = folder.set_aside_file
    digest = _file_digest(result_file)
    if digest is None:
        return

    number = 1
    earlier = _earlier_folders(folder)
    if earlier:
        newest_name = earlier[0].name
        if newest_name.endswith(digest):
            return
        number = int(newest_name.partition("-")[0]) + 1
    destination = folder.earlier_records / f"{number:06}-{digest}"

    # The attempts here may be those of a later job, which has left no result yet.
    has_own_attempts = not folder.submission_file.exists()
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
    for path in _glob_all(folder.path, _RUN_FILES):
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
    latest_version = _version(latest.result)
    ages = {latest_version: 0}  # for each version, how many others have run since
    versions_with_values = set()
    if latest.result.has_values:
        versions_with_values.add(latest_version)
    kept = {latest.folder.path}
    kept_branch_tips = set()

    for position, record in enumerate(earlier):
        result = record.result
        version = _version(result)
        age = ages.setdefault(version, len(ages))
        has_newest_values = result.has_values and version not in versions_with_values
        if has_newest_values:
            versions_with_values.add(version)

        if position < keep_logs or (has_newest_values and age == 0):
            kept.add(record.folder.path)
        elif has_newest_values and age < keep_values:
            kept.add(record.folder.path)
            clear_run_files(record.folder)
        elif has_newest_values and result.commit not in kept_branch_tips and is_at_branch_tip(result):
            kept_branch_tips.add(result.commit)
            kept.add(record.folder.path)
            clear_run_files(record.folder)

    for path in _earlier_folders(folder):
        if path not in kept:
            logger.debug("removing the old record %s", path)
            _remove(path)


def _version(result: Result) -> str:
    """Return what the records of one version of the code and of the test share, in one environment."""
    if result.job_inputs is None:
        return str(result.commit)
    code = result.job_inputs.code
    return f"{code.digest} {code.definitions} {result.hardware.cluster} {result.environment.digest()}"


def _earlier_folders(folder: JobFolder) -> list[Path]:
    """Return the folders of the earlier records, the newest first. Each is named NUMBER-DIGEST."""
    six_digits = "[0-9]" * 6
    return sorted(folder.earlier_records.glob(f"{six_digits}-*"), reverse=True)


def _file_digest(result_file: Path) -> str | None:
    """Return the digest that names a result's record, or None if the file cannot be read."""
    try:
        return short_hash(read_text(result_file), 12)
    except InputError:
        return None


def _is_copy_of(record_folder: Path, result_file: Path) -> bool:
    """Return whether the record holds this very result, going by the digest in its name."""
    _, _, digest = record_folder.name.partition("-")
    return digest == _file_digest(result_file)


def _glob_all(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    paths: list[Path] = []
    for pattern in patterns:
        paths.extend(folder.glob(pattern))
    return paths


def _link_all(source: Path, destination: Path, patterns: tuple[str, ...]) -> None:
    """Recreate the files and folders that match the patterns under `destination`, with hard links."""
    for path in _glob_all(source, patterns):
        if not path.is_dir():
            _link(path, destination / path.name)
            continue
        # A workload may leave a file that cannot be read, or a pipe. That must not stop the next run.
        with contextlib.suppress(shutil.Error):
            shutil.copytree(path, destination / path.name, symlinks=True, copy_function=_link)


def _link(source: str | Path, destination: str | Path) -> None:
    """Make a hard link to the file, or else a copy."""
    try:
        os.link(source, destination)
    except OSError:  # The file is another user's, or the file system has no hard links.
        shutil.copy2(source, destination)


def _remove(path: Path) -> None:
    """Remove a file or a folder, as far as that is possible."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()
