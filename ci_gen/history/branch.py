"""A store on a git branch of its own. It leaves the working tree, the index and other branches alone."""

from __future__ import annotations

import base64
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
from ci_gen.base.process import Reply, call
from ci_gen.base.yamlfile import position_of
from ci_gen.history.record import NAME

TOKEN = "CI_GEN_HISTORY_TOKEN"
_TIMEOUT = 120
_TIMEOUT_TO_ANSWER = 30  # other commands wait this long for a remote that is out of reach
_REFUSALS = 3  # in a row, while the branch stands still
_RACES = 100
_READ_AT_ONCE = 100
_IDENTITY = {"NAME": "ci-gen", "EMAIL": "ci-gen@example.invalid"}


class BranchStore:
    def __init__(self, root: Path, name: str, remote: str | None) -> None:
        self.root = git.top_level(root)
        self.name = name
        self.ref = f"refs/heads/{name}"
        self.copy = f"refs/ci-gen/history/{name}"  # what was last fetched, so that the next fetch is small
        # A repository with no remote keeps the branch itself.
        self.remote = remote or ("origin" if git.output(self.root, "remote") else ".")
        self.blobs: dict[str, str] = {}
        if git.version() < (2, 31):  # an older one would ignore the token
            hint = "Install a newer git, or keep the history in a folder with 'path'."
            raise bad_input("a history on a branch needs git 2.31 or later", hint, position_of(name))
        if not git.output(self.root, "check-ref-format", "--normalize", self.ref, check=False):
            raise bad_input(f"git allows no branch named '{name}'", "Try ci-gen-history.", position_of(name))

    def names(self, *, may_be_stale: bool = False) -> list[str]:
        self.blobs = self._files((may_be_stale and git.resolve(self.root, self.copy)) or self._fetch())
        return sorted(name for name in self.blobs if name.endswith(".json"))

    def read(self, names: Sequence[str]) -> Iterator[bytes | OSError]:
        for start in range(0, len(names), _READ_AT_ONCE):
            wanted = [self.blobs[name] for name in names[start : start + _READ_AT_ONCE]]
            output, at = self._git("cat-file", "--batch=%(objectsize)", stdin="\n".join(wanted)).output, 0
            for _ in wanted:
                begin = output.index(b"\n", at) + 1
                size = output[at : begin - 1]
                at = begin + int(size) + 1 if size.isdigit() else begin
                yield output[begin : at - 1] if size.isdigit() else OSError("git does not have it")

    def write(self, files: Mapping[str, str]) -> None:
        """A push fails if another came first. Then the files go on top of that one."""
        blobs = {
            name: self._git("hash-object", "-w", "--stdin", stdin=text).stdout.strip()
            for name, text in files.items()
        }
        tips: list[str | None] = []
        while True:
            tips.append(self._fetch())
            if blobs.keys() <= self._files(tips[-1]).keys():
                return
            commit = self._commit(tips[-1], blobs)
            options = ("--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
            reply = self._try("push", "--quiet", *options, "--", self.remote, f"{commit}:{self.ref}")
            if reply.ok:
                self._try("update-ref", self.copy, commit)
                return
            if reply.code is None or len(tips) == _RACES or tips.count(tips[-1]) == _REFUSALS:
                raise self._error(reply, f"Pushing may need a token that can write, in {TOKEN}.")
            time.sleep(random.uniform(0, min(0.1 * 2 ** len(tips), 5)))

    def place(self, name: str = "") -> str:
        return f"{self.name}:{name}" if name else f"the branch {self.name}"

    def _fetch(self) -> str | None:
        """The branch's tip, if it has one. The fetch names no ref, so that two at once share no lock."""
        listed = self._git("ls-remote", "--", self.remote, self.ref).stdout.splitlines()
        tip = next((line.split()[0] for line in listed if line.endswith(f"\t{self.ref}")), None)
        if tip and tip != git.resolve(self.root, self.copy):
            options = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
            self._git("fetch", "--quiet", *options, "--refmap=", "--", self.remote, self.ref)
            self._try("update-ref", self.copy, tip)
        return tip

    def _files(self, tip: str | None) -> dict[str, str]:
        listed = self._git("ls-tree", "-r", "-z", tip).stdout.split("\0") if tip else []
        files = {name: facts.split()[2] for facts, _, name in (one.partition("\t") for one in listed) if name}
        others = [name for name in files if not name.startswith((".", "README"))]
        if others and not any(map(NAME.fullmatch, others)):
            message = f"the branch {self.name} holds other files, such as {others[0]}"
            raise bad_input(message, "Give the history a branch of its own.", position_of(self.name))
        return files

    def _commit(self, parent: str | None, blobs: Mapping[str, str]) -> str:
        with tempfile.TemporaryDirectory() as folder:
            index = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
            # A sparse checkout would keep the new paths out.
            plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
            self._git(*plain, "read-tree", parent or "--empty", env=index)
            entries = "".join(f"100644 {blob}\t{name}\n" for name, blob in blobs.items())
            self._git(*plain, "update-index", "--index-info", stdin=entries, env=index)
            tree = self._git(*plain, "write-tree", env=index).stdout.strip()
        who = {
            f"GIT_{role}_{key}": text for role in ("AUTHOR", "COMMITTER") for key, text in _IDENTITY.items()
        }
        words = ["-m", f"Add {Path(next(iter(blobs))).stem} [skip ci]", *(("-p", parent) if parent else ())]
        return self._git("commit-tree", *words, tree, env=who).stdout.strip()

    @cached_property
    def _credentials(self) -> dict[str, str]:
        """In variables, which other users of the machine cannot see as they can a command line."""
        url = git.output(self.root, "ls-remote", "--get-url", "--", self.remote)
        if not (os.environ.get(TOKEN) and re.match("https?://", url)):
            return {}
        login = base64.b64encode(f"x-access-token:{os.environ[TOKEN].strip()}".encode()).decode()
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        env = {"GIT_CONFIG_COUNT": str(first + 2)}
        # An empty header drops the one that the checkout has.
        for number, header in enumerate(("", f"Authorization: Basic {login}"), first):
            env[f"GIT_CONFIG_KEY_{number}"] = f"http.{_without_login(url)}.extraHeader"
            env[f"GIT_CONFIG_VALUE_{number}"] = header
        return env

    def _try(self, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> Reply:
        own = {**os.environ, **self._credentials, "GIT_TERMINAL_PROMPT": "0", **(env or {})}
        timeout = _TIMEOUT_TO_ANSWER if arguments[0] == "ls-remote" else _TIMEOUT
        return call(["git", *arguments], timeout=timeout, cwd=self.root, env=own, stdin=stdin)

    def _git(self, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> Reply:
        reply = self._try(*arguments, stdin=stdin, env=env)
        if not reply.ok:
            raise self._error(reply)
        return reply

    def _error(self, reply: Reply, hint: str = "") -> ServiceError:
        said = [line.strip() for line in reply.stderr.splitlines() if line.strip()[:5] not in ("", "hint:")]
        message = f"cannot reach {self.place()} at {self.remote}: {' '.join(said[:2])}"
        return ServiceError(Problem(_without_login(message), hint))


def _without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
