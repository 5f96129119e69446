"""Sends code to a host behind SSH, and brings folders back."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ci_gen.base.export import Exporter
from ci_gen.base.git_copy import ALTERNATES_FILE
from ci_gen.base.process import Reply
from ci_gen.clusters.hosts.connection import MARK, words
from ci_gen.clusters.hosts.host import CodeToCopy
from ci_gen.clusters.hosts.shell import NO, Shell, quoted

_KEPT_COPIES = 5
_SOME_FILES_FAILED = (23, 24)
_CONNECTION_FAILED = (10, 12, 20, 30, 35, 255)
_NO_FOLDER = "ci-gen: no such folder"
_LASTING = re.compile(f"No space left|quota exceeded|Read-only file|rsync: not found|{_NO_FOLDER}")
# rsync starts this in place of ssh, with a host's name and its own remote command. The last part skips what
# the user's start-up files print, which rsync would take for part of its protocol.
_REMOTE_SHELL = """\
shift
{ssh} "$@" | {{ while read -r line && [ "$line" != "{mark}" ]; do :; done; exec cat; }}
"""
# Lists the copies to keep. Another is renamed before it goes, so that no one can copy half of it.
_PRUNE = f"""
for old in $(ls -td sent-* 2>/dev/null | tail -n +{_KEPT_COPIES + 1}); do
  [[ $(find "$old" -prune -mmin +10) ]] && mv "$old" "part-$old" && rm -rf "part-$old"
done 2>/dev/null
find . -maxdepth 1 -name 'part-*' -mtime +0 -exec rm -rf {{}} + 2>/dev/null
ls -td sent-* 2>/dev/null | head -n {_KEPT_COPIES}
"""


def put(shell: Shell, code: CodeToCopy, destination: Path, cache: Path) -> None:
    """The code crosses once for all jobs of this process. Each gets its own copy, made on the host."""
    target = quoted(destination)
    for count in itertools.count():  # again, if another launcher has pruned what we sent
        key = (cache, code.version, count)
        source = quoted(shell.connection.once(key, lambda: _send(shell, code, cache)))
        copy = (
            f"touch -c {source}; rm -rf {target} && mkdir -p {target} && cp -RP {source}/. {target}; code=$?"
        )
        script = f"{copy}\n[[ -d {source} ]] || exit {NO}\nexit $code"
        if shell.files("write to", destination, script, is_long=True).ok:
            return


def _send(shell: Shell, code: CodeToCopy, cache: Path) -> Path:
    """A new copy. A file whose content an earlier copy has is linked to that one, and does not cross."""
    token, enter = os.urandom(6).hex(), f"cd {quoted(cache)} || exit"
    part, sent = cache / f"part-{token}", cache / f"sent-{token}"
    make = f"mkdir -p {quoted(part)} && {enter}"
    earlier = shell.files("write to", cache, make + _PRUNE, is_long=True).stdout.split()

    def send(folder: Path, names: Iterable[str]) -> Reply:
        # By content: an edit may keep a file's size and time, and a fresh checkout changes every time.
        options = ["--checksum", "--perms", "--from0", "--files-from=-"]
        options += [f"--link-dest=../{name}" for name in earlier]
        listed = b"\0".join(map(os.fsencode, names))
        return _rsync(shell, part, lambda there: (*options, f"{folder}/", there), listed)

    with tempfile.TemporaryDirectory(prefix="ci-gen-") as name:
        local_copy = Path(name)
        if code.working_tree and _send_in_place(code.working_tree, send):
            code.working_tree.export_history(code.working_tree.snapshot.location.top, local_copy)
        else:
            code.export(local_copy)
        reply = send(local_copy, _entries(local_copy))
    if not reply.ok:
        raise shell.failure("send the code to", cache, reply)
    shell.files("write to", cache, f"{enter}\n[[ -d {sent.name} ]] || mv {part.name} {sent.name}")
    return sent


def _send_in_place(exporter: Exporter, send: Callable[[Path, Iterable[str]], Reply]) -> bool:
    """Send the working tree's own files. Say whether that worked, and none was edited before it ended."""
    top = exporter.snapshot.location.top.resolve()
    reply = send(top, exporter.paths_from(top).values())
    return reply.ok and exporter.is_working_tree_unchanged()


def _entries(top: Path) -> Iterator[str]:
    """Yield the files and folders of a copy, except what points to a repository on this machine."""
    for folder, subfolders, files in os.walk(top):
        for name in subfolders + files:
            path = os.path.relpath(f"{folder}/{name}", top)
            if not path.endswith(ALTERNATES_FILE):
                yield path


def get(shell: Shell, folder: Path, destination: Path) -> str | None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    options = ("--recursive", "--times", "--delete")
    reply = _rsync(shell, folder, lambda there: (*options, there, f"{destination.absolute()}/"))
    if _NO_FOLDER in reply.stderr:
        raise FileNotFoundError(folder)
    if reply.code not in (0, *_SOME_FILES_FAILED):
        raise shell.failure("copy", folder, reply)
    return None if reply.ok else words(reply.stderr)


def _rsync(
    shell: Shell, folder: Path, arguments: Callable[[str], Sequence[str]], stdin: bytes = b""
) -> Reply:
    """Run rsync with a folder of the host.

    Versions of rsync split and quote their options in different ways. So all that needs quotes stands in a
    script, which names the host and enters the folder.
    """
    enter = f"cd {quoted(folder)} || {{ echo {_NO_FOLDER} >&2; exit 1; }}"
    there = shlex.join(["sh", "-c", f'echo; echo "{MARK}"; {enter}; exec "$@"', "sh"])

    def argv(ssh: Sequence[str]) -> Sequence[str]:
        Path(script.name).write_text(_REMOTE_SHELL.format(ssh=shlex.join([*ssh, there]), mark=MARK))
        common = ("--links", "--compress", "--blocking-io", "--timeout=600")
        return ("rsync", *common, f"--rsh=sh {script.name}", *arguments("host:./"))

    def is_answer(reply: Reply) -> object:
        was_killed = reply.code is None or reply.code < 0
        return not (was_killed or reply.code in _CONNECTION_FAILED) or _LASTING.search(reply.stderr)

    # $TMPDIR may hold a space.
    with tempfile.NamedTemporaryFile(prefix="ci-gen-", dir="/tmp") as script:
        return shell.patiently(lambda: shell.here(argv, stdin, is_answer, is_long=True))
