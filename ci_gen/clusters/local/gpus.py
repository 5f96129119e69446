"""Finds this machine's GPUs, and waits until a job can have some to itself."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence

from ci_gen.base.process import call
from ci_gen.base.text import short_hash
from ci_gen.clusters.local.locks import Locks

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"
# Stands for all GPUs where nvidia-smi cannot list them, as with AMD's. Jobs then run one at a time.
UNLISTED = "all"

_GPU_LINE = re.compile(r"^GPU (\d+):.*\(UUID: ([^)\s]+)\)", re.MULTILINE)  # In `nvidia-smi -L`.
_BUSY_MIB = 1024  # A GPU with more memory in use than this counts as busy.
_POLL_SECONDS = 0.1


def usable_gpus(env: Mapping[str, str]) -> list[str]:
    """Return the ids of the GPUs that this runner may use. They are UUIDs wherever those are known."""
    uuid_by_index = dict(_GPU_LINE.findall(_nvidia_smi("-L")))
    if VISIBLE_VARIABLE not in env:
        return list(uuid_by_index.values()) or [UNLISTED]

    gpus = []
    for text in env[VISIBLE_VARIABLE].split(","):
        entry = text.strip()
        if entry in ("", "-1"):
            break  # CUDA ignores what comes after an invalid entry.
        gpu = _uuid_of(entry, uuid_by_index)
        if gpu not in gpus:
            gpus.append(gpu)
    return gpus


def wait_for_gpus(
    usable: Sequence[str], wanted: int, locks: Locks, keep_waiting: Callable[[], bool]
) -> list[str] | None:
    """Lock as many GPUs as are wanted, or all if there are fewer, and return them.

    Return None as soon as `keep_waiting` returns False.
    """
    count = min(wanted, len(usable))
    # Only the job that holds this lock takes GPUs. Otherwise small jobs could keep a large one out for ever.
    queue_lock = f"queue-{short_hash(repr(sorted(usable)))}"
    while not locks.take(queue_lock):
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
        locks.release(queue_lock)


def _uuid_of(entry: str, uuid_by_index: Mapping[str, str]) -> str:
    """Return the UUID for an index or the start of a UUID. An entry that is neither stays as it is."""
    if entry in uuid_by_index:
        return uuid_by_index[entry]
    for uuid in uuid_by_index.values():
        if uuid.startswith(entry):
            return uuid
    return entry


def _take_all_or_none(usable: Sequence[str], count: int, locks: Locks) -> list[str] | None:
    """Lock `count` GPUs and return them. If fewer are free, lock none and return None."""
    free = []
    for gpu in usable:
        if locks.take(f"gpu-{gpu}"):
            free.append(gpu)

    if len(free) < count:
        _release(free, locks)
        return None

    if len(free) > count:
        # A program that takes no locks may be using some of them, so those come last.
        busy = _busy_gpus()
        free.sort(key=lambda gpu: gpu in busy)
    _release(free[count:], locks)
    return free[:count]


def _release(gpus: Sequence[str], locks: Locks) -> None:
    for gpu in gpus:
        locks.release(f"gpu-{gpu}")


def _busy_gpus() -> set[str]:
    """Return the UUIDs of the GPUs whose memory is in use."""
    table = _nvidia_smi("--query-gpu=uuid,memory.used", "--format=csv,noheader,nounits")
    rows = re.findall(r"^(\S+), *(\d+)", table, re.MULTILINE)
    return {uuid for uuid, used_mib in rows if int(used_mib) > _BUSY_MIB}


def _nvidia_smi(*arguments: str) -> str:
    """Return what nvidia-smi prints, or "" if it is not installed."""
    if not shutil.which("nvidia-smi"):
        return ""
    return call(["nvidia-smi", *arguments], timeout=60).stdout
