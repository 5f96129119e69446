"""The Host that is this machine."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ci_gen.base.errors import shown
from ci_gen.base.files import file_error, write_atomic
from ci_gen.base.process import CommandResult, run_stoppable
from ci_gen.clusters.hosts.host import LARGEST_COPIED_FILE, LOCK_FILE, CodeToCopy, Host, this_launcher
from ci_gen.clusters.settings import Timeouts

_HOLDER_NAME_BYTES = 200
_MKDIR_RETRIES = 3


class LocalHost(Host):
    """Runs commands and handles files on this machine. Host documents the methods."""

    def __init__(self, variables: Mapping[str, str], timeouts: Timeouts, stop: threading.Event) -> None:
        self.variables = variables
        self.timeouts = timeouts
        self.stop = stop

    def connect(self, on_wait: Callable[[str], None] | None = None) -> None:
        """Do nothing, since this machine needs no connection."""

    def has(self, program: str) -> bool:
        return shutil.which(program, path=self.variables.get("PATH")) is not None

    def run(
        self,
        argv: Sequence[str],
        *,
        must_finish: bool = False,
        secrets: Sequence[str] = (),
        lock_file: Path | None = None,
    ) -> CommandResult:
        """Run a command.

        `secrets` and `lock_file` are not needed here. A command inherits the launcher's variables,
        and it is killed when the launcher stops waiting for it.
        """
        timeout = self.timeouts.command_timeout
        return run_stoppable(
            argv, env=self.variables, timeout=timeout, stop=self.stop, must_finish=must_finish
        )

    def read(self, file: Path, limit: int, offset: int = 0) -> bytes | None:
        try:
            with file.open("rb") as stream:
                if offset < 0:
                    size = stream.seek(0, os.SEEK_END)
                    offset = max(0, size + offset)
                stream.seek(offset)
                return stream.read(limit)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise file_error("read", file, error) from None

    def size(self, path: Path) -> int | None:
        try:
            # Unlike stat, opening a file makes NFS ask the server.
            descriptor = os.open(path, os.O_RDONLY)
        except OSError:
            return None
        try:
            return os.fstat(descriptor).st_size
        finally:
            os.close(descriptor)

    def list(self, folder: Path, pattern: str) -> Sequence[Path]:
        names = glob.glob(pattern, root_dir=folder)
        return sorted(folder / name for name in names)

    def write(self, files: Mapping[Path, str], folders: Sequence[Path] = ()) -> None:
        for folder in folders:
            _make_folder(folder)
        for file, text in files.items():
            write_atomic(file, text)

    def remove(self, paths: Sequence[Path], if_empty: Sequence[Path] = ()) -> Sequence[Path]:
        matches: list[Path] = []
        for pattern in paths:
            matches += self.list(pattern.parent, pattern.name)

        for path in matches:
            _try_to_remove(path)
        for folder in if_empty:
            with contextlib.suppress(OSError):
                folder.rmdir()
        return [path for path in matches if path.exists()]

    def put(self, code: CodeToCopy, destination: Path, cache: Path) -> None:
        _make_folder(destination)
        code.export(destination)

    def link(self, folder: Path, destination: Path, is_editable: bool) -> None:
        def may_be_edited(source: str) -> bool:
            if not is_editable or ".git" in Path(source).relative_to(folder).parts:
                return False
            return os.path.getsize(source) <= LARGEST_COPIED_FILE

        def link_or_copy(source: str, target: str) -> None:
            if not may_be_edited(source):
                with contextlib.suppress(OSError):  # The file system may have no hard links.
                    os.link(source, target)
                    return
            shutil.copy2(source, target)

        try:
            shutil.copytree(
                folder, destination, symlinks=True, copy_function=link_or_copy, dirs_exist_ok=True
            )
        except OSError as error:
            raise file_error("write", destination, error) from None

    def get(self, folder: Path, destination: Path) -> str | None:
        try:
            shutil.copytree(folder, destination, symlinks=True, dirs_exist_ok=True)
        except shutil.Error as error:
            failures = error.args[0]  # Each is a source, a destination and a reason.
            first_reason = failures[0][-1]
            return str(first_reason)
        return None

    @contextlib.contextmanager
    def lock(self, folder: Path) -> Iterator[None]:
        path = folder / LOCK_FILE
        descriptor = None
        while descriptor is None:
            descriptor = self._try_lock(path)
        try:
            os.ftruncate(descriptor, 0)
            os.write(descriptor, this_launcher().encode())
            yield
        finally:
            path.unlink(missing_ok=True)
            os.close(descriptor)

    def shown(self, path: Path) -> str:
        return shown(path)

    def _try_lock(self, path: Path) -> int | None:
        """Lock a file and return its descriptor, or raise Busy.

        Return None if the last holder removed the file just as it was locked. The caller must try again.
        """
        _make_folder(path.parent)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise file_error("write", path.parent, error) from None

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, _HOLDER_NAME_BYTES).decode(errors="replace")
            os.close(descriptor)
            raise self._busy_error(path.parent, holder) from None
        except OSError:
            pass  # Some cluster file systems are mounted without locks.

        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)
        return None


# This machine, for work on the results folder that involves no cluster.
THIS_MACHINE = LocalHost(os.environ, Timeouts(), threading.Event())


def _try_to_remove(path: Path) -> None:
    """Remove a file, a link or a folder with its contents, as far as that is possible."""
    shutil.rmtree(path, ignore_errors=True)
    if path.is_dir() and not path.is_symlink():
        # Some build tools leave read-only folders, whose files cannot be removed.
        _make_folders_writable(path)
        shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _make_folders_writable(top: Path) -> None:
    for folder, _, _ in os.walk(top):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)


def _make_folder(path: Path) -> None:
    """Create a folder and its parents. Retry, since another job's clean-up may remove an empty parent."""
    try:
        for _ in range(_MKDIR_RETRIES):
            with contextlib.suppress(FileNotFoundError):
                path.mkdir(parents=True, exist_ok=True)
                return
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise file_error("write", path, error) from None
