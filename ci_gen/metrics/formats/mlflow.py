"""MLflow's local stores, through its own client: a run's folder in `mlruns`, or `mlflow.db`."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.lines import Cursor

_INSTALL = "Install it with: pip install mlflow-skinny SQLAlchemy alembic"
_SWITCHES = ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_ALLOW_FILE_STORE")
_LOCK = threading.Lock()


def is_store(path: Path) -> bool:
    return path.name == "mlflow.db" or (path.name == "meta.yaml" and (path.parent / "metrics").is_dir())


def read(cursor: Cursor, into: Collector) -> None:
    with _switches():
        found = _histories(cursor.path)
    histories: dict[str, tuple[str, dict[int, float]]] = {}
    for run, name, points in found:
        values = {point.step: point.value for point in points}
        other, known = histories.get(name, (run, {}))
        # Evaluating after training starts another run, which says some of it again.
        if values.items() <= known.items():
            continue
        if into.wants(name) and not known.items() <= values.items():
            raise bad_input(
                f"'{name}' is in both run '{other}' and run '{run}'",
                "Give each run of the trainer a store of its own, under $OUTPUT_PATH.",
                Position(cursor.file),
            )
        histories[name] = run, values
        into.stepped.pop(name, None)
        for point in sorted(points, key=lambda point: (point.timestamp, point.step)):
            into.add(name, point.step, _unclamped(point.value))


def _unclamped(value: float) -> float:
    """MLflow's database stores an infinity as the largest float."""
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value


@contextlib.contextmanager
def _switches() -> Iterator[None]:
    """MLflow takes these only from the environment, where later jobs must not find them."""
    with _LOCK:
        before = {name: os.environ[name] for name in _SWITCHES if name in os.environ}
        os.environ.update(dict.fromkeys(_SWITCHES, "true"))
        try:
            yield
        finally:
            for name in _SWITCHES:
                del os.environ[name]
            os.environ.update(before)


def _histories(path: Path) -> list[tuple[str, str, list[Any]]]:
    try:
        from mlflow import MlflowClient
    except ImportError:
        raise bad_input("reading MLflow's store takes its library", _INSTALL, Position.of(path)) from None
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    # The client writes to a store that it opens, so it gets a copy.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return list(_in_store(MlflowClient(_copied(path, Path(scratch)))))
        except Exception as error:  # it passes on whatever its parsers and databases raise
            cause = " ".join(str(error).split())[:200]
            hint = f"It needs a version no older than the writer's.\n{_INSTALL}"
            raise bad_input(f"MLflow cannot read it: {cause}", hint, Position.of(path)) from None


def _copied(path: Path, scratch: Path) -> str:
    if path.name != "meta.yaml":
        return f"sqlite:///{shutil.copy(path, scratch)}"
    run = path.absolute().parent
    experiment = scratch / run.parent.name
    shutil.copytree(run, experiment / run.name, ignore=shutil.ignore_patterns("artifacts"))
    for name in ("artifacts", "params", "tags"):  # it overlooks a run that lacks one
        (experiment / run.name / name).mkdir(exist_ok=True)
    shutil.copy(run.parent / "meta.yaml", experiment)
    return scratch.as_uri()


def _in_store(client: Any) -> Iterator[tuple[str, str, list[Any]]]:
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    for run in client.search_runs(experiments):
        for name in sorted(run.data.metrics):
            yield run.info.run_name, name, client.get_metric_history(run.info.run_id, name)
