"""A history store on a git branch of its own."""

from __future__ import annotations

import base64
import logging
import os
import random
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import Problem, ServiceError, bad_input
from ci_gen.base.process import CommandResult, call
from ci_gen.base.yamlfile import position_of
from ci_gen.history.git_blobs import BLOBS_PER_CALL, READ_BLOBS, split_blobs
from ci_gen.history.record import RECORD_NAME

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "CI_GEN_HISTORY_TOKEN"
_TIMEOUT_SECONDS = 120
_FIRST_CONTACT_SECONDS = 30  # other commands wait this long for an unreachable remote
_MAX_PUSHES = 100
_MAX_PUSHES_ON_SAME_TIP = 3  # if the branch has not moved, the push was refused and did not lose a race
_COMMIT_IDENTITY = {
    "GIT_AUTHOR_NAME": "ci-gen",
    "GIT_AUTHOR_EMAIL": "ci-gen@example.invalid",
    "GIT_COMMITTER_NAME": "ci-gen",
    "GIT_COMMITTER_EMAIL": "ci-gen@example.invalid",
}


class BranchStore:
    """Keeps records on a branch, without touching the working tree, the index or other branches."""

    def __init__(self, root: Path, name: str, remote: str | None) -> None:
        self.root = git.top_level(root)
        self.name = name
        self.ref = f"refs/heads/{name}"
        # Points at what was last fetched, so that the next fetch is small.
        self.cache_ref = f"refs/ci-gen/history/{name}"
        self.blob_ids: dict[str, str] = {}  # by file name; filled by `names`
        if remote:
            self.remote = remote
        elif git.output(self.root, "remote"):
            self.remote = "origin"
        else:
            self.remote = "."  # A repository with no remote keeps the branch itself.

        if git.version() < (2, 31):  # An older one would ignore the token.
            hint = "Install a newer git, or keep the history in a folder with 'path'."
            raise bad_input("a history on a branch needs git 2.31 or later", hint, position_of(name))
        if not git.output(self.root, "check-ref-format", "--normalize", self.ref, check=False):
            raise bad_input(f"git allows no branch named '{name}'", "Try ci-gen-history.", position_of(name))

    def names(self, *, may_be_stale: bool = False) -> list[str]:
        """Return the records' names, oldest first. With `may_be_stale`, an earlier fetch is good enough."""
        tip = None
        if may_be_stale:
            tip = git.resolve(self.root, self.cache_ref)
        if not tip:
            tip = self._fetch()
        self.blob_ids = self._list_files(tip)
        return sorted(name for name in self.blob_ids if name.endswith(".json"))

    def read(self, names: Sequence[str]) -> Iterator[bytes | OSError]:
        """Yield each record's content, or the error that reading it gave. Call `names` first."""
        for start in range(0, len(names), BLOBS_PER_CALL):
            blob_ids = [self.blob_ids[name] for name in names[start : start + BLOBS_PER_CALL]]
            reply = self._git(*READ_BLOBS, stdin="\n".join(blob_ids))
            for content in split_blobs(reply.output, len(blob_ids)):
                if content is None:
                    yield OSError("git does not have it")
                else:
                    yield content

    def write(self, files: Mapping[str, str]) -> None:
        """Commit the files and push them. If another writer pushed first, try again on top of its commit."""
        blob_ids = {}
        for name, text in files.items():
            blob_ids[name] = self._git("hash-object", "-w", "--stdin", stdin=text).stdout.strip()

        tried_tips: list[str | None] = []
        while True:
            tip = self._fetch()
            tried_tips.append(tip)
            if blob_ids.keys() <= self._list_files(tip).keys():
                return  # Another writer added the same records.

            commit = self._commit(tip, blob_ids)
            options = ("--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
            reply = self._try_git("push", *options, "--", self.remote, f"{commit}:{self.ref}")
            if reply.ok:
                self._try_git("update-ref", self.cache_ref, commit)
                return

            timed_out = reply.code is None
            is_refused = tried_tips.count(tip) == _MAX_PUSHES_ON_SAME_TIP
            if timed_out or is_refused or len(tried_tips) == _MAX_PUSHES:
                raise self._error(reply, f"Pushing may need a token that can write, in {TOKEN_VARIABLE}.")
            logger.debug("history: push %d to %s failed; trying again", len(tried_tips), self.name)
            longest_wait = min(0.1 * 2 ** len(tried_tips), 5)
            time.sleep(random.uniform(0, longest_wait))

    def describe(self, name: str = "") -> str:
        """Return what a message calls the store, or the record of that name."""
        if name:
            return f"{self.name}:{name}"
        return f"the branch {self.name}"

    def _fetch(self) -> str | None:
        """Fetch the branch and return its tip, or None if the branch does not exist yet."""
        tip = None
        for line in self._git("ls-remote", "--", self.remote, self.ref).stdout.splitlines():
            if line.endswith(f"\t{self.ref}"):
                tip = line.split()[0]
                break
        if tip and tip != git.resolve(self.root, self.cache_ref):
            # The fetch writes no local ref, so that two at once do not compete for a lock.
            options = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
            self._git("fetch", "--quiet", *options, "--refmap=", "--", self.remote, self.ref)
            self._try_git("update-ref", self.cache_ref, tip)
        return tip

    def _list_files(self, tip: str | None) -> dict[str, str]:
        """Return the blob id of each file at a commit. Raise if the branch is in use for something else."""
        if not tip:
            return {}
        blob_ids = {}
        for entry in self._git("ls-tree", "-r", "-z", tip).stdout.split("\0"):
            header, _, name = entry.partition("\t")
            if name:
                _mode, _type, blob_ids[name] = header.split()

        content_files = [name for name in blob_ids if not name.startswith((".", "README"))]
        has_records = any(RECORD_NAME.fullmatch(name) for name in content_files)
        if content_files and not has_records:
            message = f"the branch {self.name} holds other files, such as {content_files[0]}"
            raise bad_input(message, "Give the history a branch of its own.", position_of(self.name))
        return blob_ids

    def _commit(self, parent: str | None, blob_ids: Mapping[str, str]) -> str:
        """Create a commit that adds the blobs to `parent`, using a temporary index, and return its id."""
        # A sparse checkout would keep the new paths out of the index.
        settings = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        entries = "".join(f"100644 {blob_id}\t{name}\n" for name, blob_id in blob_ids.items())
        with tempfile.TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
            self._git(*settings, "read-tree", parent or "--empty", env=env)
            self._git(*settings, "update-index", "--index-info", stdin=entries, env=env)
            tree = self._git(*settings, "write-tree", env=env).stdout.strip()

        first_name = next(iter(blob_ids))
        options = ["-m", f"Add {Path(first_name).stem} [skip ci]"]
        if parent:
            options += ["-p", parent]
        return self._git("commit-tree", *options, tree, env=_COMMIT_IDENTITY).stdout.strip()

    @cached_property
    def _credentials(self) -> dict[str, str]:
        """Return variables that make git send the token. Other users could read it on a command line."""
        url = git.output(self.root, "ls-remote", "--get-url", "--", self.remote)
        token = os.environ.get(TOKEN_VARIABLE)
        if not token or not re.match("https?://", url):
            return {}
        login = base64.b64encode(f"x-access-token:{token.strip()}".encode()).decode()
        # The empty header drops the one that the checkout has.
        headers = ("", f"Authorization: Basic {login}")
        existing_count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        env = {"GIT_CONFIG_COUNT": str(existing_count + len(headers))}
        for number, header in enumerate(headers, existing_count):
            env[f"GIT_CONFIG_KEY_{number}"] = f"http.{_without_login(url)}.extraHeader"
            env[f"GIT_CONFIG_VALUE_{number}"] = header
        return env

    def _try_git(
        self, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> CommandResult:
        """Run git with the store's credentials, and return its reply even if it failed."""
        full_env = {**os.environ, **self._credentials, "GIT_TERMINAL_PROMPT": "0"}
        full_env.update(env or {})
        timeout = _TIMEOUT_SECONDS
        if arguments[0] == "ls-remote":
            timeout = _FIRST_CONTACT_SECONDS
        return call(["git", *arguments], timeout=timeout, cwd=self.root, env=full_env, stdin=stdin)

    def _git(self, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> CommandResult:
        """Run git with the store's credentials, and raise if it fails."""
        reply = self._try_git(*arguments, stdin=stdin, env=env)
        if not reply.ok:
            raise self._error(reply)
        return reply

    def _error(self, reply: CommandResult, hint: str = "") -> ServiceError:
        """Return the error for a failed git command, quoting the first two lines that are not hints."""
        lines = [line.strip() for line in reply.stderr.splitlines()]
        reasons = [line for line in lines if line and not line.startswith("hint:")]
        message = f"cannot reach {self.describe()} at {self.remote}: {' '.join(reasons[:2])}"
        return ServiceError(Problem(_without_login(message), hint))


def _without_login(text: str) -> str:
    """Remove `user:password@` from each URL in the text."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
