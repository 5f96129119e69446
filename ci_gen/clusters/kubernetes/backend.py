"""The back end of the `kubernetes` cluster type."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import re
import tempfile
from collections.abc import Mapping, Sequence

from ci_gen.base.errors import InputError, Problem
from ci_gen.base.process import CommandResult
from ci_gen.clusters.backend import (
    SCRIPT_FILE,
    ClusterJob,
    JobPhase,
    QueueFull,
    State,
    StateCode,
    SubmitCommand,
    SubmitRequest,
    error_output,
    rejected,
)
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.kubernetes.manifest import CONTAINER, JOB_LABEL, KubernetesSettings, render_manifest
from ci_gen.clusters.kubernetes.pod_backend import TRANSIENT_ERROR, PodBackend
from ci_gen.clusters.kubernetes.states import ApiObject, PodsState, job_state

_MANIFEST_FILE = "job.yaml"
_NO_CONFIGURATION = "localhost:8080"  # Where kubectl connects when it has no configuration.
# Prints only the keys of a Secret, so that its values never reach this process.
_PRINT_KEYS_ONLY = '--output=go-template={{range $key, $_ := .data}}{{$key}}{{"\\n"}}{{end}}'


class KubernetesBackend(PodBackend):
    """Creates a Job and a Service for each job. Both have the job's name, which is also its id."""

    programs = ("kubectl",)
    address_keys = ("context", "namespace")
    name_length = 52  # A pod's host name adds its index, and must fit into 63 characters.

    @functools.cached_property
    def settings(self) -> KubernetesSettings:
        return self.cluster.typed(KubernetesSettings)

    @property
    def kubectl(self) -> tuple[str, ...]:
        options = [f"--{key}={value}" for key, value in self.address.items()]
        return ("kubectl", *options)

    @property
    def shares_files(self) -> bool:
        return bool(self.cluster.common.workdir) or self.settings.shared_checkout

    def check_secrets(self, names: Sequence[str]) -> None:
        """Raise InputError if the cluster's Secret lacks one of these keys."""
        if not names:
            return
        secret = self.settings.secret_name
        reply = self.ask(*self.kubectl, "get", "secret", secret, "--ignore-not-found", _PRINT_KEYS_ONLY)
        if not reply.ok:
            return  # A runner that may not read Secrets finds out from the pod instead.

        keys = reply.stdout.split()
        hint = f"Add it to the Secret, or name another in 'secret_name' of cluster '{self.cluster.name}'."
        problems = []
        for name in names:
            if name not in keys:
                problems.append(Problem(f"the Secret '{secret}' has no key {name}", hint))
        if problems:
            raise InputError(*problems)

    def render(self, request: SubmitRequest) -> SubmitCommand:
        argv = (*self.kubectl, "create", f"--filename={request.job.folder / _MANIFEST_FILE}")
        files = {_MANIFEST_FILE: render_manifest(self.cluster, request, self.env)}
        if request.site.shared:  # Otherwise the run script is part of the manifest.
            files[SCRIPT_FILE] = request.script
        return SubmitCommand(argv, files)

    def submit(self, job: ClusterJob, command: SubmitCommand) -> str:
        reply = self.ask(*command.argv)
        self._raise_if_not_answered(reply)

        # An earlier try that got no answer may have created the objects already.
        errors = [line for line in reply.stderr.splitlines() if not re.search("AlreadyExists|^Warning", line)]
        if errors and not reply.ok:
            with contextlib.suppress(Unreachable):
                self.delete(job)  # One of the two objects may have been created.
            raise rejected(self.cluster, error_output(reply))

        with contextlib.suppress(Unreachable):
            self.find(job)  # This also makes the Job the owner of the Service.
        return job.name

    def check_request(self, request: SubmitRequest, command: SubmitCommand) -> str:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(command.files[_MANIFEST_FILE].encode())
            reply = self.ask(*self.kubectl, "create", "--dry-run=server", f"--filename={file.name}")
        self._raise_if_not_answered(reply)
        if not reply.ok:
            raise rejected(self.cluster, error_output(reply).replace(file.name, _MANIFEST_FILE))

        reason = self._why_no_node_fits({self.settings.gpu_resource: str(request.resources.gpus)})
        if reason:
            raise rejected(self.cluster, reason)
        return "the API server takes it"

    def find(self, job: ClusterJob) -> str | None:
        """Return the job's name if both its Job and its Service exist, and tie the Service to the Job."""
        objects = self.get_objects("jobs,services", f"--selector={JOB_LABEL}={job.name}")
        by_kind = {item["kind"]: item for item in objects}
        if by_kind.keys() != {"Job", "Service"}:
            return None

        # As its owner, the Job takes the Service along when its time to live runs out.
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": job.name,
            "uid": by_kind["Job"]["metadata"]["uid"],
        }
        patch = json.dumps({"metadata": {"ownerReferences": [owner]}})
        self.ask(*self.kubectl, "patch", "service", job.name, f"--patch={patch}")
        return job.name

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        names = ",".join(job.name for job in jobs)
        job_objects: dict[str, ApiObject] = {}
        pods: dict[str, list[ApiObject]] = {}
        for item in self.get_objects("jobs,pods", f"--selector={JOB_LABEL} in ({names})"):
            name = item["metadata"]["labels"][JOB_LABEL]
            if item["kind"] == "Job":
                job_objects.setdefault(name, item)
            else:
                pods.setdefault(name, []).append(item)

        states = {}
        for name in job_objects.keys() | pods.keys():
            states[name] = job_state(job_objects.get(name), pods.get(name, []), CONTAINER)
        return states

    def observe(self, job: ClusterJob, state: State) -> State:
        """Save the pods' logs, and find out whether a job that waits can ever start."""
        state = super().observe(job, state)

        if state.code is StateCode.NO_PODS:
            reason = self._why_no_pods(job)
            if reason:
                is_refused = re.search("forbidden|invalid|denied", reason)
                if is_refused and not TRANSIENT_ERROR.search(reason):
                    return State(JobPhase.REJECTED, reason)
                return State(JobPhase.QUEUED, reason)

        if isinstance(state, PodsState) and state.unschedulable_limits is not None:
            reason = self._why_no_node_fits(state.unschedulable_limits)
            if reason:
                return dataclasses.replace(
                    state, phase=JobPhase.REJECTED, detail=f"{reason} ({state.detail})"
                )
        return state

    def delete(self, job: ClusterJob) -> None:
        selector = f"--selector={JOB_LABEL}={job.name}"
        reply = self.ask(*self.kubectl, "delete", "jobs,services", selector, "--wait=false", must_finish=True)
        if not reply.ok:
            raise Unreachable(error_output(reply))

    def _raise_if_not_answered(self, reply: CommandResult) -> None:
        """Raise if `kubectl create` failed for a reason that says nothing about the manifest."""
        if _NO_CONFIGURATION in reply.stderr:
            raise rejected(self.cluster, "kubectl has no cluster to talk to; set KUBECONFIG")
        if "exceeded quota" in reply.stderr:
            raise QueueFull(error_output(reply))
        if reply.code is None:
            raise Unreachable(error_output(reply))
        if not reply.ok and TRANSIENT_ERROR.search(reply.stderr):
            raise Unreachable(error_output(reply))

    def _why_no_pods(self, job: ClusterJob) -> str | None:
        """Return why the Job's pods were not admitted, if they were not. Only an event says so."""
        selector = f"--field-selector=involvedObject.name={job.name},reason=FailedCreate"
        try:
            events = self.get_objects("events", selector)
        except Unreachable:
            return None
        if not events:
            return None
        return re.sub(r'^Error creating: (pods "\S+" is )?', "", events[0]["message"])

    def _why_no_node_fits(self, limits: Mapping[str, str]) -> str | None:
        """Return why no node could ever take a pod with these limits, or None if a free one could."""
        if self.settings.autoscaling or self._node_capacities is None:
            return None
        if not self._node_capacities:
            return "no node matches 'node_selector'"

        resource = self.settings.gpu_resource
        largest = max(_parse_count(capacity.get(resource)) for capacity in self._node_capacities)
        wanted = _parse_count(limits.get(resource))
        if wanted > largest:
            return f"a pod needs {wanted} of {resource}, and the largest node has {largest}"
        return None

    @functools.cached_property
    def _node_capacities(self) -> list[Mapping[str, str]] | None:
        """The resources of each node that 'node_selector' matches, or None if nodes cannot be listed."""
        selector = ",".join(f"{key}={value}" for key, value in self.settings.node_selector.items())
        try:
            nodes = self.get_objects("nodes", f"--selector={selector}")
        except Unreachable:
            return None
        return [node["status"].get("capacity", {}) for node in nodes]


def _parse_count(quantity: str | None) -> int:
    """Return a quantity as a number. Kubernetes writes 1000 as 1k."""
    if not quantity:
        return 0
    return int(quantity.replace("k", "000").replace("M", "000000"))
