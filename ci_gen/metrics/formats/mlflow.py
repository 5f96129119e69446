"""MLflow's local stores, read through its own client: a run's folder in `mlruns`, or `mlflow.db`."""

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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format

_INSTALL_HINT = "Install it with: pip install mlflow-skinny SQLAlchemy alembic"
_CLIENT_VARIABLES = ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_ALLOW_FILE_STORE")
_ENVIRONMENT_LOCK = threading.Lock()


@dataclass(frozen=True)
class _History:
    """The values of one metric in one MLflow run."""

    run_name: str
    metric: str
    points: list[Any]  # MLflow's objects, each with a step, a value and a timestamp

    def includes(self, other: _History) -> bool:
        """Return whether this history has every value of the other, at the same step."""
        own_values = {point.step: point.value for point in self.points}
        other_values = {point.step: point.value for point in other.points}
        return other_values.items() <= own_values.items()


def is_store(path: Path) -> bool:
    """Return whether a path is MLflow's database, or the `meta.yaml` of a run's folder."""
    if path.name == "meta.yaml":
        return (path.parent / "metrics").is_dir()
    return path.name == "mlflow.db"


def _recognises_file(path: Path, _head: bytes) -> bool:
    return is_store(path)


def _read(cursor: Cursor, collector: Collector) -> None:
    with _client_environment():
        histories = _load_histories(cursor.path)

    chosen: dict[str, _History] = {}
    for history in histories:
        name = history.metric
        earlier = chosen.get(name, _History(history.run_name, name, points=[]))
        # Evaluating after training starts another MLflow run, which repeats some of the values.
        if earlier.includes(history):
            continue
        if collector.wants(name) and not history.includes(earlier):
            raise bad_input(
                f"'{name}' is in both run '{earlier.run_name}' and run '{history.run_name}'",
                "Give each run of the trainer a store of its own, under $OUTPUT_PATH.",
                Position(cursor.file),
            )
        chosen[name] = history
        collector.discard_steps(name)
        for point in sorted(history.points, key=lambda point: (point.timestamp, point.step)):
            collector.add(name, point.step, _restore_infinity(point.value))


def _restore_infinity(value: float) -> float:
    """Return infinity for the largest float, which is how MLflow's database stores it."""
    if abs(value) == sys.float_info.max:
        return math.copysign(math.inf, value)
    return value


@contextlib.contextmanager
def _client_environment() -> Iterator[None]:
    """Set the switches that MLflow takes only from the environment. Later jobs must not find them there."""
    with _ENVIRONMENT_LOCK:
        previous = {name: os.environ[name] for name in _CLIENT_VARIABLES if name in os.environ}
        os.environ.update(dict.fromkeys(_CLIENT_VARIABLES, "true"))
        try:
            yield
        finally:
            for name in _CLIENT_VARIABLES:
                del os.environ[name]
            os.environ.update(previous)


def _load_histories(path: Path) -> list[_History]:
    """Return the history of every metric of every run in a store."""
    try:
        from mlflow import MlflowClient
    except ImportError:
        message = "reading MLflow's store needs its library"
        raise bad_input(message, _INSTALL_HINT, Position.of(path)) from None
    logging.getLogger("mlflow").setLevel(logging.ERROR)

    # The client writes to a store that it opens, so it gets a copy.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            client = MlflowClient(_copy_store(path, Path(scratch)))
            return list(_query_histories(client))
        except Exception as error:  # MLflow passes on whatever its parsers and databases raise.
            cause = " ".join(str(error).split())[:200]
            hint = f"It needs a version no older than the writer's.\n{_INSTALL_HINT}"
            raise bad_input(f"MLflow cannot read it: {cause}", hint, Position.of(path)) from None


def _copy_store(path: Path, scratch: Path) -> str:
    """Copy the database, or one run's folder without its artifacts, and return the URI of the copy."""
    if path.name != "meta.yaml":
        database_copy = shutil.copy(path, scratch)
        return f"sqlite:///{database_copy}"

    run = path.absolute().parent
    experiment_copy = scratch / run.parent.name
    run_copy = experiment_copy / run.name
    shutil.copytree(run, run_copy, ignore=shutil.ignore_patterns("artifacts"))
    # MLflow overlooks a run that lacks one of these folders.
    for name in ("artifacts", "params", "tags"):
        (run_copy / name).mkdir(exist_ok=True)
    shutil.copy(run.parent / "meta.yaml", experiment_copy)
    return scratch.as_uri()


def _query_histories(client: Any) -> Iterator[_History]:
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    for run in client.search_runs(experiment_ids):
        for metric in sorted(run.data.metrics):
            points = client.get_metric_history(run.info.run_id, metric)
            yield _History(run.info.run_name, metric, points)


FORMAT = Format(
    name="mlflow",
    recognises_file=_recognises_file,
    read=_read,
    is_log=False,
    is_incremental=False,
    can_be_polled=False,
)
