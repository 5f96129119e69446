"""This machine as a host."""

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
from ci_gen.base.process import Reply, ask
from ci_gen.clusters.hosts.host import LOCK_FILE, CodeToCopy, Host, this_launcher
from ci_gen.clusters.settings import Timeouts


class LocalHost(Host):
    def __init__(self, variables: Mapping[str, str], timeouts: Timeouts, stop: threading.Event) -> None:
        self.variables = variables
        self.timeouts = timeouts
        self.stop = stop

    def connect(self, on_wait: Callable[[str], None] | None = None) -> None:
        pass

    def has(self, program: str) -> bool:
        return bool(shutil.which(program, path=self.variables.get("PATH")))

    def run(
        self,
        argv: Sequence[str],
        *,
        must_finish: bool = False,
        secrets: Sequence[str] = (),
        turn: Path | None = None,
    ) -> Reply:
        # Here a command inherits the secrets, and is killed when we stop waiting for it.
        timeout = self.timeouts.command_timeout
        return ask(argv, env=self.variables, timeout=timeout, stop=self.stop, must_finish=must_finish)

    def read(self, file: Path, limit: int, offset: int = 0) -> bytes | None:
        try:
            with file.open("rb") as stream:
                stream.seek(offset if offset >= 0 else max(0, stream.seek(0, os.SEEK_END) + offset))
                return stream.read(limit)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise file_error("read", file, error) from None

    def size(self, path: Path) -> int | None:
        try:
            descriptor = os.open(path, os.O_RDONLY)  # unlike stat, this makes NFS ask the server
        except OSError:
            return None
        try:
            return os.fstat(descriptor).st_size
        finally:
            os.close(descriptor)

    def list(self, folder: Path, pattern: str) -> Sequence[Path]:
        return sorted(folder / name for name in glob.glob(pattern, root_dir=folder))

    def write(self, files: Mapping[Path, str], folders: Sequence[Path] = ()) -> None:
        for folder in folders:
            _make_folder(folder)
        for file, text in files.items():
            write_atomic(file, text)

    def remove(self, paths: Sequence[Path], if_empty: Sequence[Path] = ()) -> Sequence[Path]:
        found = [one for path in paths for one in self.list(path.parent, path.name)]
        for path in found:
            shutil.rmtree(path, ignore_errors=True)
            if path.is_dir() and not path.is_symlink():
                _make_folders_writable(path)
                shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                path.unlink()
        for folder in if_empty:
            with contextlib.suppress(OSError):
                folder.rmdir()
        return [path for path in found if path.exists()]

    def put(self, code: CodeToCopy, destination: Path, cache: Path) -> None:
        _make_folder(destination)
        code.export(destination)

    def link(self, folder: Path, destination: Path, own_files: Sequence[str]) -> None:
        own = {str(folder / name) for name in own_files}

        def link_or_copy(source: str, target: str) -> None:
            if source not in own:
                with contextlib.suppress(OSError):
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
            return str(error.args[0][0][-1])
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
        """None if the last holder removed the file just as we locked it."""
        _make_folder(path.parent)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise file_error("write", path.parent, error) from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 200).decode(errors="replace")
            os.close(descriptor)
            raise self._busy(path.parent, holder) from None
        except OSError:
            pass  # some cluster file systems are mounted without locks
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)
        return None


HERE = LocalHost(os.environ, Timeouts(), threading.Event())  # for the results folder


def _make_folders_writable(top: Path) -> None:
    """Some build tools leave read-only folders, whose files cannot be removed."""
    for folder, _, _ in os.walk(top):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)


def _make_folder(path: Path) -> None:
    """Another job's clean-up may remove an empty parent at the same moment."""
    try:
        for _ in range(3):
            with contextlib.suppress(FileNotFoundError):
                return path.mkdir(parents=True, exist_ok=True)
        return path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise file_error("write", path, error) from None
