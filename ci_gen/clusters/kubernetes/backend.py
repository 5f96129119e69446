"""The `kubernetes` cluster type."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import re
import tempfile
from collections.abc import Mapping, Sequence

from ci_gen.base.errors import InputError, Problem
from ci_gen.base.process import Reply
from ci_gen.clusters.backend import (
    SCRIPT_FILE,
    ClusterJob,
    JobPhase,
    QueueFull,
    State,
    SubmitCommand,
    SubmitRequest,
    error_output,
    rejected,
)
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.kubernetes.manifest import (
    CONTAINER,
    JOB_LABEL,
    KubernetesSettings,
    manifest,
)
from ci_gen.clusters.kubernetes.pod_backend import PASSING_TROUBLE, PodBackend
from ci_gen.clusters.kubernetes.states import NO_PODS, PodsState, job_state

_MANIFEST_FILE = "job.yaml"
_NO_CONFIGURATION = "localhost:8080"  # where kubectl turns when it has none
# Only the keys of the Secret reach this process.
_KEYS = '--output=go-template={{range $key, $_ := .data}}{{$key}}{{"\\n"}}{{end}}'


class Kubernetes(PodBackend):
    programs = ("kubectl",)
    address_keys = ("context", "namespace")
    name_length = 52  # a pod's host name adds its index, and must fit into 63

    @functools.cached_property
    def settings(self) -> KubernetesSettings:
        return self.cluster.typed(KubernetesSettings)

    @property
    def kubectl(self) -> tuple[str, ...]:
        return ("kubectl", *(f"--{key}={value}" for key, value in self.address.items()))

    @property
    def shares_files(self) -> bool:
        return bool(self.cluster.common.workdir) or self.settings.shared_checkout

    def check_secrets(self, names: Sequence[str]) -> None:
        if not names:
            return
        secret = self.settings.secret_name
        reply = self.ask(*self.kubectl, "get", "secret", secret, "--ignore-not-found", _KEYS)
        # A runner that may not read Secrets finds out from the pod instead.
        if reply.ok and (missing := [name for name in names if name not in reply.stdout.split()]):
            hint = f"Add it to the Secret, or name another in 'secret_name' of cluster '{self.cluster.name}'."
            raise InputError(*(Problem(f"the Secret '{secret}' has no key {name}", hint) for name in missing))

    def render(self, order: SubmitRequest) -> SubmitCommand:
        argv = (*self.kubectl, "create", f"--filename={order.job.folder / _MANIFEST_FILE}")
        script = {SCRIPT_FILE: order.script} if order.site.shared else {}
        return SubmitCommand(argv, {_MANIFEST_FILE: manifest(self.cluster, order, self.env), **script})

    def submit(self, job: ClusterJob, request: SubmitCommand) -> str:
        reply = self.ask(*request.argv)
        errors = [line for line in reply.stderr.splitlines() if not re.search("AlreadyExists|^Warning", line)]
        self._check_answered(reply)
        if errors and not reply.ok:
            with contextlib.suppress(Unreachable):
                self.delete(job)  # one of the two objects may have been made
            raise rejected(self.cluster, error_output(reply))
        with contextlib.suppress(Unreachable):
            self.find(job)
        return job.name

    def try_out(self, order: SubmitRequest, request: SubmitCommand) -> str:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(request.files[_MANIFEST_FILE].encode())
            reply = self.ask(*self.kubectl, "create", "--dry-run=server", f"--filename={file.name}")
        self._check_answered(reply)
        if not reply.ok:
            raise rejected(self.cluster, error_output(reply).replace(file.name, _MANIFEST_FILE))
        if lack := self._lack({self.settings.gpu_resource: str(order.resources.gpus)}):
            raise rejected(self.cluster, lack)
        return "the API server takes it"

    def _check_answered(self, reply: Reply) -> None:
        if _NO_CONFIGURATION in reply.stderr:
            raise rejected(self.cluster, "kubectl has no cluster to talk to; set KUBECONFIG")
        if "exceeded quota" in reply.stderr:
            raise QueueFull(error_output(reply))
        if reply.code is None or (not reply.ok and PASSING_TROUBLE.search(reply.stderr)):
            raise Unreachable(error_output(reply))

    def find(self, job: ClusterJob) -> str | None:
        items = {
            item["kind"]: item for item in self.get("jobs,services", f"--selector={JOB_LABEL}={job.name}")
        }
        if items.keys() != {"Job", "Service"}:
            return None
        # As its owner, the Job takes the Service along when its time to live runs out.
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": job.name,
            "uid": items["Job"]["metadata"]["uid"],
        }
        patch = json.dumps({"metadata": {"ownerReferences": [owner]}})
        self.ask(*self.kubectl, "patch", "service", job.name, f"--patch={patch}")
        return job.name

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        items = self.get("jobs,pods", f"--selector={JOB_LABEL} in ({','.join(job.name for job in jobs)})")
        states = {}
        for name in {item["metadata"]["labels"][JOB_LABEL] for item in items}:
            own = [item for item in items if item["metadata"]["labels"][JOB_LABEL] == name]
            found = next((item for item in own if item["kind"] == "Job"), None)
            states[name] = job_state(found, [item for item in own if item["kind"] == "Pod"], CONTAINER)
        return states

    def observe(self, job: ClusterJob, state: State) -> State:
        state = super().observe(job, state)
        if state.detail == NO_PODS and (obstacle := self._why_no_pods(job)):
            is_hopeless = re.search("forbidden|invalid|denied", obstacle) and not PASSING_TROUBLE.search(
                obstacle
            )
            return State(JobPhase.REJECTED if is_hopeless else JobPhase.QUEUED, obstacle)
        if (
            isinstance(state, PodsState)
            and state.unplaced is not None
            and (lack := self._lack(state.unplaced))
        ):
            return dataclasses.replace(state, phase=JobPhase.REJECTED, detail=f"{lack} ({state.detail})")
        return state

    def delete(self, job: ClusterJob) -> None:
        selector = f"--selector={JOB_LABEL}={job.name}"
        reply = self.ask(*self.kubectl, "delete", "jobs,services", selector, "--wait=false", must_finish=True)
        if not reply.ok:
            raise Unreachable(error_output(reply))

    def _why_no_pods(self, job: ClusterJob) -> str | None:
        """A Job whose pods are not admitted says so only in an event."""
        with contextlib.suppress(Unreachable):
            for event in self.get(
                "events", f"--field-selector=involvedObject.name={job.name},reason=FailedCreate"
            ):
                return re.sub(r'^Error creating: (pods "\S+" is )?', "", event["message"])
        return None

    def _lack(self, limits: Mapping[str, str]) -> str | None:
        """Why no node could ever take a pod with these limits. Busy nodes are worth the wait."""
        if self.settings.autoscaling or self._capacities is None:
            return None
        if not self._capacities:
            return "no node matches 'node_selector'"
        resource = self.settings.gpu_resource
        most = max(_count(node.get(resource)) for node in self._capacities)
        wanted = _count(limits.get(resource))
        return (
            f"a pod needs {wanted} of {resource}, and the largest node has {most}" if wanted > most else None
        )

    @functools.cached_property
    def _capacities(self) -> list[Mapping[str, str]] | None:
        """What each matching node offers; None where the runner may not list nodes."""
        selector = ",".join(f"{key}={value}" for key, value in (self.settings.node_selector).items())
        try:
            return [
                node["status"].get("capacity", {}) for node in self.get("nodes", f"--selector={selector}")
            ]
        except Unreachable:
            return None


def _count(quantity: str | None) -> int:
    """Kubernetes writes 1000 as 1k."""
    return int((quantity or "0").replace("k", "000").replace("M", "000000"))
