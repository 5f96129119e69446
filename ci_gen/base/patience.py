"""How long the launcher waits for a cluster, and how often it tries."""

from __future__ import annotations

from dataclasses import dataclass

from ci_gen.base.scalars import parse_seconds
from ci_gen.base.workload import Cluster

WIND_DOWN = 120  # seconds that a job gets to leave the cluster after the launcher ended it

_POLL_INTERVALS = {"local": 0.05, "kubernetes": 5.0}
_JUDGING = 180  # staging, bringing the output back and comparing it


@dataclass(frozen=True)
class Patience:
    """Durations are in seconds."""

    retries: int
    poll_interval: float
    queue_timeout: float
    hang_timeout: float
    outage_timeout: float
    lost_after: float
    command_timeout: float
    heartbeat: float

    @classmethod
    def of(cls, cluster: Cluster) -> Patience:
        def seconds(key: str, default: float) -> float:
            value = cluster.settings.get(key)
            return default if value is None else parse_seconds(str(value))

        retries = cluster.settings.get("retries")
        return cls(
            retries=2 if retries is None else int(retries),
            poll_interval=seconds("poll_interval", _POLL_INTERVALS.get(cluster.type, 30)),
            queue_timeout=seconds("queue_timeout", 7200),
            hang_timeout=seconds("hang_timeout", 1800),
            outage_timeout=seconds("outage_timeout", 1800),
            lost_after=seconds("lost_after", 120),
            command_timeout=seconds("command_timeout", 300 if cluster.type == "xpk" else 60),
            heartbeat=seconds("heartbeat", 300),
        )


def worst_case_seconds(cluster: Cluster, time_limit: int) -> int:
    """The longest that a launcher may need for one window of a job, which a CI job's timeout must exceed."""
    patience = Patience.of(cluster)
    attempts = patience.retries + 1
    if cluster.type == "local":
        return attempts * time_limit + _JUDGING
    one = patience.queue_timeout + time_limit + 2 * patience.poll_interval + WIND_DOWN + _JUDGING
    return int(attempts * one + patience.outage_timeout)
