"""Finds this machine's GPUs, and waits until a job can have its own."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence

from ci_gen.base.process import call
from ci_gen.base.text import short_hash
from ci_gen.clusters.local.locks import Locks

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"
UNLISTED = "all"  # stands for GPUs that nothing here can list, such as AMD's. Jobs take turns on those
_LISTED_GPU = re.compile(r"^GPU (\d+):.*\(UUID: ([^)\s]+)\)", re.MULTILINE)
_BUSY_MIB = 1024
_POLL_SECONDS = 0.1


def usable_gpus(env: Mapping[str, str]) -> list[str]:
    """Return the ids of the GPUs that this runner may use. They are UUIDs wherever those are known."""
    by_index = dict(_LISTED_GPU.findall(_nvidia_smi("-L")))
    if VISIBLE_VARIABLE not in env:
        return list(by_index.values()) or [UNLISTED]
    found = []
    for entry in (entry.strip() for entry in env[VISIBLE_VARIABLE].split(",")):
        if not entry or entry == "-1":
            break  # CUDA ignores what comes after an invalid entry
        # A UUID may be cut short.
        matching = [uuid for uuid in by_index.values() if uuid.startswith(entry)]
        found.append(by_index.get(entry) or (matching[0] if matching else entry))
    return list(dict.fromkeys(found))


def wait_for_gpus(
    usable: Sequence[str], wanted: int, locks: Locks, keep_waiting: Callable[[], bool]
) -> list[str] | None:
    """Lock as many GPUs as are wanted, or all if there are fewer. Return None if told to give up."""
    count = min(wanted, len(usable))
    # Only the job at the head of the queue takes GPUs, or small jobs could keep a large one out for ever.
    queue = f"queue-{short_hash(repr(sorted(usable)))}"
    while not locks.take(queue):
        if not keep_waiting():
            return None
        time.sleep(_POLL_SECONDS)
    try:
        while True:
            taken = _take_all_or_none(usable, count, locks)
            if taken is not None:
                return taken
            if not keep_waiting():
                return None
            time.sleep(_POLL_SECONDS)
    finally:
        locks.release(queue)


def _take_all_or_none(usable: Sequence[str], count: int, locks: Locks) -> list[str] | None:
    free = [gpu for gpu in usable if locks.take(f"gpu-{gpu}")]
    chosen: list[str] = []
    if len(free) >= count:
        # A program that takes no locks may be using some of them.
        busy = _busy_gpus() if len(free) > count else set()
        chosen = sorted(free, key=lambda gpu: gpu in busy)[:count]
    for gpu in free:
        if gpu not in chosen:
            locks.release(f"gpu-{gpu}")
    return chosen if len(chosen) == count else None


def _busy_gpus() -> set[str]:
    listed = _nvidia_smi("--query-gpu=uuid,memory.used", "--format=csv,noheader,nounits")
    used = re.findall(r"^(\S+), *(\d+)", listed, re.MULTILINE)
    return {uuid for uuid, mebibytes in used if int(mebibytes) > _BUSY_MIB}


def _nvidia_smi(*arguments: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    return call(["nvidia-smi", *arguments], timeout=60).stdout
