"""Sends code to a host behind SSH, and brings folders back."""

from __future__ import annotations

import itertools
import logging
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ci_gen.base.git_copy import ALTERNATES_FILE
from ci_gen.base.process import CommandResult
from ci_gen.clusters.hosts.connection import OUTPUT_MARK, one_line
from ci_gen.clusters.hosts.host import CodeToCopy
from ci_gen.clusters.hosts.shell import EXIT_NO, RemoteShell, quoted

logger = logging.getLogger(__name__)

_KEPT_COPIES = 5

# Exit codes of rsync.
_SOME_FILES_FAILED = (23, 24)
_CONNECTION_FAILED = (10, 12, 20, 30, 35, 255)

_NO_FOLDER = "ci-gen: no such folder"
# Errors that end the connection, but that waiting does not fix.
_PERMANENT_ERROR = re.compile(f"No space left|quota exceeded|Read-only file|rsync: not found|{_NO_FOLDER}")

_COMMON_OPTIONS = ("--links", "--compress", "--blocking-io", "--timeout=600")
# Stands for the host's folder in rsync's arguments. The script below knows the real host and folder.
_REMOTE_FOLDER = "host:./"
# rsync starts this in place of ssh, with a host's name and its own remote command. The last part skips what
# the user's start-up files print, which rsync would take for part of its protocol.
_REMOTE_SHELL = """\
shift
{ssh} "$@" | {{ while read -r line && [ "$line" != "{mark}" ]; do :; done; exec cat; }}
"""
# Removes old copies from the cache, and prints the names of those that stay.
# A copy is renamed before it is removed, so that no launcher can copy half of it.
_PRUNE_CACHE = f"""
for old in $(ls -td sent-* 2>/dev/null | tail -n +{_KEPT_COPIES + 1}); do
  [[ $(find "$old" -prune -mmin +10) ]] && mv "$old" "part-$old" && rm -rf "part-$old"
done 2>/dev/null
find . -maxdepth 1 -name 'part-*' -mtime +0 -exec rm -rf {{}} + 2>/dev/null
ls -td sent-* 2>/dev/null | head -n {_KEPT_COPIES}
"""


def upload_code(shell: RemoteShell, code: CodeToCopy, destination: Path, cache: Path) -> None:
    """Put a copy of the code in a folder of the host.

    The code is sent to `cache` once for all jobs of this process. Each job's copy is made on the host.
    """
    target = quoted(destination)
    for try_number in itertools.count():
        key = (cache, code.version, try_number)
        source = quoted(shell.connection.cached(key, lambda: _upload_to_cache(shell, code, cache)))
        script = (
            f"touch -c {source}\n"
            f"rm -rf {target} && mkdir -p {target} && cp -RP {source}/. {target}; code=$?\n"
            f"[[ -d {source} ]] || exit {EXIT_NO}\n"
            "exit $code"
        )
        if shell.run_file_script("write to", destination, script, is_long=True).ok:
            return
        logger.debug("another launcher has removed %s from the cache; sending the code again", source)


def download_folder(shell: RemoteShell, folder: Path, destination: Path) -> str | None:
    """Copy a folder of the host to this machine. If some files had to be left out, return the reason."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    arguments = ("--recursive", "--times", "--delete", _REMOTE_FOLDER, f"{destination.absolute()}/")
    reply = _run_rsync(shell, folder, arguments)
    if _NO_FOLDER in reply.stderr:
        raise FileNotFoundError(folder)
    if reply.ok:
        return None
    if reply.code in _SOME_FILES_FAILED:
        return one_line(reply.stderr)
    raise shell.file_error("copy", folder, reply)


def _upload_to_cache(shell: RemoteShell, code: CodeToCopy, cache: Path) -> Path:
    """Send the code to a new folder in the cache, and return that folder once it is complete."""
    token = os.urandom(6).hex()
    partial = cache / f"part-{token}"
    complete = cache / f"sent-{token}"
    enter_cache = f"cd {quoted(cache)} || exit"

    prepare = f"mkdir -p {quoted(partial)} && {enter_cache}{_PRUNE_CACHE}"
    earlier_copies = shell.run_file_script("write to", cache, prepare, is_long=True).stdout.split()

    reply = _upload_files_of(shell, code, partial, earlier_copies)
    if not reply.ok:
        raise shell.file_error("send the code to", cache, reply)

    rename = f"{enter_cache}\n[[ -d {complete.name} ]] || mv {partial.name} {complete.name}"
    shell.run_file_script("write to", cache, rename)
    return complete


def _upload_files_of(
    shell: RemoteShell, code: CodeToCopy, destination: Path, earlier_copies: Sequence[str]
) -> CommandResult:
    """Send all files of the code, straight from the working tree if possible. Return rsync's last reply."""
    exporter = code.working_tree
    if exporter is not None:
        top = exporter.snapshot.location.top.resolve()
        reply = _upload(shell, top, exporter.paths_from(top).values(), destination, earlier_copies)
        if not reply.ok or not exporter.is_working_tree_unchanged():
            logger.debug("the working tree changed or could not be sent; sending a copy of the snapshot")
            exporter = None

    with tempfile.TemporaryDirectory(prefix="ci-gen-") as temporary:
        local_copy = Path(temporary)
        if exporter is None:
            code.export(local_copy)
        else:
            # The files have arrived, and only git's metadata is missing.
            exporter.export_history(exporter.snapshot.location.top, local_copy)
        return _upload(shell, local_copy, _paths_to_send(local_copy), destination, earlier_copies)


def _upload(
    shell: RemoteShell, folder: Path, paths: Iterable[str], destination: Path, earlier_copies: Sequence[str]
) -> CommandResult:
    """Send the listed paths of a folder. A file that an earlier copy has is linked to that, and not sent."""
    # Compare by content: an edit may keep a file's size and time, and a fresh checkout changes every time.
    options = ["--checksum", "--perms", "--from0", "--files-from=-"]
    options += [f"--link-dest=../{name}" for name in earlier_copies]
    file_list = b"\0".join(os.fsencode(path) for path in paths)
    return _run_rsync(shell, destination, (*options, f"{folder}/", _REMOTE_FOLDER), stdin=file_list)


def _paths_to_send(top: Path) -> Iterator[str]:
    """Yield the files and folders of a copy, except what points to a repository on this machine."""
    for folder, subfolders, files in os.walk(top):
        for name in subfolders + files:
            path = os.path.relpath(f"{folder}/{name}", top)
            if not path.endswith(ALTERNATES_FILE):
                yield path


def _run_rsync(
    shell: RemoteShell, folder: Path, arguments: Sequence[str], stdin: bytes = b""
) -> CommandResult:
    """Run rsync, waiting out outages. In `arguments`, _REMOTE_FOLDER stands for `folder` on the host.

    Versions of rsync split and quote their options in different ways. So all that needs quotes is put in a
    script, which names the host and enters the folder.
    """
    enter_folder = f"cd {quoted(folder)} || {{ echo {_NO_FOLDER} >&2; exit 1; }}"
    remote_prefix = shlex.join(["sh", "-c", f'echo; echo "{OUTPUT_MARK}"; {enter_folder}; exec "$@"', "sh"])

    # Not under $TMPDIR, whose path may hold a space.
    with tempfile.NamedTemporaryFile(prefix="ci-gen-", dir="/tmp") as script:

        def build_argv(ssh: Sequence[str]) -> Sequence[str]:
            # The script is written for each try, because the ssh command changes with each connection.
            ssh_text = shlex.join([*ssh, remote_prefix])
            Path(script.name).write_text(_REMOTE_SHELL.format(ssh=ssh_text, mark=OUTPUT_MARK))
            return ("rsync", *_COMMON_OPTIONS, f"--rsh=sh {script.name}", *arguments)

        return shell.retry_during_outage(
            lambda: shell.run_client(build_argv, stdin, _is_final_reply, is_long=True)
        )


def _is_final_reply(reply: CommandResult) -> bool:
    """Return False if rsync was killed or lost its connection, so that another try may succeed."""
    if _PERMANENT_ERROR.search(reply.stderr):
        return True
    was_killed = reply.code is None or reply.code < 0
    return not was_killed and reply.code not in _CONNECTION_FAILED
