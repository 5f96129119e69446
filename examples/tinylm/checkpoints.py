"""Checkpoints in Megatron-LM's layout: a folder for each step, and a file that names the latest."""

from pathlib import Path

import numpy as np

TRACKER = "latest_checkpointed_iteration.txt"


def save(folder, step, state):
    path = Path(folder, f"iter_{step:07d}")
    path.mkdir(parents=True, exist_ok=True)
    for name, arrays in state.items():
        np.savez(path / f"{name}.npz", **arrays)
    # The tracker moves last and in one step, so that a run killed here still finds a whole checkpoint.
    Path(folder, f"{TRACKER}.new").write_text(f"{step}\n")
    Path(folder, f"{TRACKER}.new").replace(Path(folder, TRACKER))


def load(folder, state):
    """Fills `state` from the latest checkpoint and returns its step, or 0 if there is none."""
    if not folder or not Path(folder, TRACKER).exists():
        return 0
    step = int(Path(folder, TRACKER).read_text())
    for name, arrays in state.items():
        with np.load(Path(folder, f"iter_{step:07d}", f"{name}.npz")) as saved:
            arrays.update(saved)
    return step
