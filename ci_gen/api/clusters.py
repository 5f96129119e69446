"""All that a package needs to add a scheduler to ci-gen.

The package subclasses `Backend`, describes it in a `ClusterType`, and names that in an entry point:

    [project.entry-points."ci_gen.clusters"]
    myscheduler = "my_package:CLUSTER_TYPE"

Users then write `type: myscheduler` for a cluster in ci-gen.yaml. `ci_gen.testing.clusters` has the tests
that a back end must pass.
"""

from ci_gen.base.errors import InputError
from ci_gen.base.process import CommandResult
from ci_gen.clusters.backend import (
    FORGOTTEN,
    SCRIPT_FILE,
    Backend,
    ClusterJob,
    JobPhase,
    QueueFull,
    Rejected,
    State,
    StateCode,
    SubmitCommand,
    SubmitRequest,
    error_output,
    rejected,
    split_arguments,
)
from ci_gen.clusters.backend import settings_error as settings_error
from ci_gen.clusters.hosts.host import Host, Unreachable
from ci_gen.clusters.registry import ClusterType, standard_settings
from ci_gen.clusters.settings import Cluster, NodePaths, Resources, Seconds, Timeouts
from ci_gen.results.result import Cause

__all__ = [
    "FORGOTTEN",
    "SCRIPT_FILE",
    "Backend",
    "Cause",
    "Cluster",
    "ClusterJob",
    "ClusterType",
    "CommandResult",
    "Host",
    "InputError",
    "JobPhase",
    "NodePaths",
    "QueueFull",
    "Rejected",
    "Resources",
    "Seconds",
    "State",
    "StateCode",
    "SubmitCommand",
    "SubmitRequest",
    "Timeouts",
    "Unreachable",
    "error_output",
    "rejected",
    "settings_error",
    "split_arguments",
    "standard_settings",
]
