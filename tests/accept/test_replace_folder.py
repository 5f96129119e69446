"""A fetch that is killed, at each of its operations on files in turn."""

import itertools
import os
import signal
import sys

import pytest

from ci_gen.accept import replace_folder as swap
from tests.support import write_files

OLD = {"result.json": b"old", "candidate-1.json": b"old", "candidate-2.json": b"old"}
NEW = {"result.json": b"new", "candidate-1.json": b"new"}


def is_killed_at(operation, folder):
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    count = itertools.count()

    def kill(event, _, kill_self=os.kill):
        if event.startswith(("open", "os.", "shutil.")) and event != "os.kill" and next(count) == operation:
            kill_self(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(kill)
        swap.replace_folder(folder, NEW)
    finally:
        os._exit(0)


def content(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("can_exchange", [True, False])
def test_the_folder_is_old_or_new_and_the_litter_is_cleared(tmp_path, monkeypatch, can_exchange):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    is_one_step = can_exchange and swap._exchange(tmp_path / "a", tmp_path / "b")
    if not can_exchange:
        monkeypatch.setattr(swap, "_exchange", lambda *_: False)
    seen = []
    for operation in itertools.count():
        folder = tmp_path / str(operation) / "job"
        write_files(folder, OLD)
        if not is_killed_at(operation, folder):
            break
        assert content(folder) in (OLD, NEW) or not is_one_step
        swap.clean_up_killed_fetch(folder.parent)
        seen.append(content(folder))
        assert seen[-1] in (OLD, NEW) and os.listdir(folder.parent) == ["job"]
    assert OLD in seen and NEW in seen and content(folder) == NEW
