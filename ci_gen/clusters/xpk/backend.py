"""The back end of the `xpk` cluster type. xpk has no command for logs, so those come through kubectl."""

from __future__ import annotations

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_gen.base.process import CommandResult
from ci_gen.clusters.backend import (
    ClusterJob,
    JobPhase,
    State,
    SubmitCommand,
    SubmitRequest,
    error_output,
    rejected,
)
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.kubernetes.pod_backend import TRANSIENT_ERROR, PodBackend
from ci_gen.clusters.settings import Cluster
from ci_gen.clusters.xpk.create_command import ADDRESS_KEYS, XpkSettings, render_create_command
from ci_gen.clusters.xpk.states import WorkloadStatus, parse_workload_list, workload_state
from ci_gen.results.names import folder_name
from ci_gen.results.result import Cause

logger = logging.getLogger(__name__)

# Unlike xpk's own label, this one is also on the Pathways head.
_JOBSET_LABEL = "jobset.sigs.k8s.io/jobset-name"
# xpk sets this time to live on all but Pathways workloads.
_TIME_TO_LIVE_PATCH = '{"spec": {"ttlSecondsAfterFinished": 43200}}'

# Exit codes of xpk.
_EXIT_BAD_USAGE = 2
_EXIT_WORKLOAD_FAILED = 125


class XpkBackend(PodBackend):
    """Creates an xpk workload for each job. It has the job's name, which is also its id."""

    programs = ("xpk", "kubectl")
    address_keys = ADDRESS_KEYS
    name_length = 28  # xpk allows 40, but only this many with super-slicing.

    @classmethod
    def environment(cls, cluster: Cluster, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables with a kubeconfig that belongs to this cluster alone.

        xpk switches kubectl's current context, and goes on in the old one if that fails.
        """
        cache = env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home(), ".cache")
        address = "/".join(cls.address_of(cluster).values())
        kubeconfig = Path(cache, "ci-gen", "xpk", folder_name(address), "kubeconfig")
        defaults = {"TELEMETRY_ENABLED": "false", "DEPENDENCY_AUTO_DOWNLOAD": "false"}
        return {**defaults, **env, "KUBECONFIG": str(kubeconfig)}

    def check_secrets(self, names: Sequence[str]) -> None:
        """Do nothing, since `render` has already refused any job with secrets."""

    def render(self, request: SubmitRequest) -> SubmitCommand:
        return render_create_command(self.cluster, request)

    def submit(self, job: ClusterJob, command: SubmitCommand) -> str:
        argv = [self._pin_image(argument) for argument in command.argv]
        reply = self.ask(*argv)
        if reply.ok:
            if self.cluster.typed(XpkSettings).pathways:
                patch_options = ("--type=merge", f"--patch={_TIME_TO_LIVE_PATCH}")
                self.ask(*self.kubectl, "patch", "jobset", job.name, *patch_options)
            return job.name

        if reply.code != _EXIT_BAD_USAGE:
            if reply.code is None or TRANSIENT_ERROR.search(reply.stdout + reply.stderr):
                raise Unreachable(error_output(reply))
            if self.find(job):
                logger.debug("xpk failed, but it has created %s", job.name)
                return job.name

        last_error_line = reply.stderr.strip().rpartition("\n")[2]
        raise rejected(self.cluster, last_error_line or error_output(reply))

    def find(self, job: ClusterJob) -> str | None:
        if job.name in self._list_workloads():
            return job.name
        return None

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        workloads = self._list_workloads()
        names = ",".join(job.name for job in jobs)
        all_pods = self.get_objects("pods", f"--selector={_JOBSET_LABEL} in ({names})")

        states = {}
        for job in jobs:
            if job.name in workloads:
                pods = [pod for pod in all_pods if pod["metadata"]["labels"][_JOBSET_LABEL] == job.name]
                states[job.name] = workload_state(workloads[job.name], pods)
        return states

    def observe(self, job: ClusterJob, state: State) -> State:
        """Save the pods' logs, and ask xpk whether a workload that has finished succeeded."""
        state = super().observe(job, state)
        if state.phase is not JobPhase.ENDED:
            return state

        # xpk's list says only that it has finished. The exit code of a wait says how.
        reply = self._run_xpk("list", f"--wait-for-job-completion={job.name}", "--timeout=10")
        if reply.ok:
            return dataclasses.replace(state, cause=Cause.COMPLETED, detail="", suspects=())
        if reply.code == _EXIT_WORKLOAD_FAILED:
            return state
        detail = f"xpk has no verdict: {error_output(reply)}"
        return dataclasses.replace(state, phase=JobPhase.UNKNOWN, detail=detail)

    def delete(self, job: ClusterJob) -> None:
        if not job.name:
            raise ValueError("without a name, xpk would delete every workload on the cluster")
        reply = self._run_xpk("delete", f"--workload={job.name}", must_finish=True)
        if reply.ok:
            return
        # xpk exits with 1 both when there is no such workload and when kubectl fails.
        if reply.code is None or self.find(job):
            raise Unreachable(error_output(reply))

    def ask(self, *argv: str, must_finish: bool = False) -> CommandResult:
        """Run a command, after making sure that the folder of the cluster's kubeconfig exists."""
        Path(self.env["KUBECONFIG"]).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        return super().ask(*argv, must_finish=must_finish)

    def _pin_image(self, argument: str) -> str:
        """Add the image's digest to a --docker-image option, if it can be found. Other arguments stay.

        With a bare tag, xpk lets a TPU node run its cached copy, even if the tag has been rebuilt.
        """
        option, _, image = argument.partition("=")
        if option != "--docker-image" or "@" in image:
            return argument

        digest_commands = {
            "crane": ("digest", image),
            "gcloud": ("container", "images", "describe", image, "--format=value(image_summary.digest)"),
        }
        for program, arguments in digest_commands.items():
            if self.host.has(program):
                digest = self.ask(program, *arguments).stdout.strip()
                if re.fullmatch("sha256:[0-9a-f]{64}", digest):
                    return f"{argument}@{digest}"
        logger.debug("found no digest for %s, so a node may run its cached copy", image)
        return argument

    def _list_workloads(self) -> dict[str, WorkloadStatus]:
        """Return the status of each of ci-gen's workloads on the cluster, by name."""
        reply = self._run_xpk("list", "--filter-by-job=ci-")
        workloads = parse_workload_list(reply.stdout)
        if not reply.ok or workloads is None:
            raise Unreachable(error_output(reply))
        return workloads

    def _run_xpk(self, verb: str, *options: str, must_finish: bool = False) -> CommandResult:
        """Run `xpk workload VERB` against this cluster."""
        address_options = [f"--{key}={value}" for key, value in self.address.items()]
        return self.ask("xpk", "workload", verb, *address_options, *options, must_finish=must_finish)
