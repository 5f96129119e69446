"""The `xpk` cluster type. xpk has no command for logs, so those come through kubectl."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_gen.base.process import Reply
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
from ci_gen.clusters.kubernetes.pod_backend import PASSING_TROUBLE, PodBackend
from ci_gen.clusters.xpk import request as requests
from ci_gen.clusters.xpk.states import statuses, workload_state
from ci_gen.results.names import folder_name
from ci_gen.results.result import Cause

_JOBSET_LABEL = "jobset.sigs.k8s.io/jobset-name"  # unlike xpk's own label, the Pathways head has it too
_USAGE, _NOT_COMPLETED = 2, 125
_TIME_TO_LIVE = '{"spec": {"ttlSecondsAfterFinished": 43200}}'  # what xpk gives all but Pathways workloads


class Xpk(PodBackend):
    programs = ("xpk", "kubectl")
    address_keys = requests.ADDRESS_KEYS
    name_length = 28  # xpk allows 40, but only this many with super-slicing

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        # xpk switches kubectl's current context, and goes on in the old one if that fails.
        cache = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home(), ".cache"))
        kubeconfig = cache / "ci-gen" / "xpk" / folder_name("/".join(self.address.values())) / "kubeconfig"
        quiet = {"TELEMETRY_ENABLED": "false", "DEPENDENCY_AUTO_DOWNLOAD": "false"}
        return {**quiet, **env, "KUBECONFIG": str(kubeconfig)}

    def check_secrets(self, names: Sequence[str]) -> None:
        """Rendering has refused them."""

    def render(self, order: SubmitRequest) -> SubmitCommand:
        return requests.render(self.cluster, order)

    def submit(self, job: ClusterJob, request: SubmitCommand) -> str:
        reply = self.ask(*map(self._with_digest, request.argv))
        if reply.ok:
            if self.cluster.typed(requests.XpkSettings).pathways:
                self.ask(
                    *self.kubectl, "patch", "jobset", job.name, "--type=merge", f"--patch={_TIME_TO_LIVE}"
                )
            return job.name
        if reply.code is None or (
            reply.code != _USAGE and PASSING_TROUBLE.search(reply.stdout + reply.stderr)
        ):
            raise Unreachable(error_output(reply))
        if reply.code != _USAGE and self.find(job):
            return job.name
        raise rejected(self.cluster, reply.stderr.strip().rpartition("\n")[2] or error_output(reply))

    def _with_digest(self, argument: str) -> str:
        """Name the image by its digest. xpk lets a TPU node run its cached copy of a tag that was rebuilt."""
        option, _, image = argument.partition("=")
        if option != "--docker-image" or "@" in image:
            return argument
        describe = (
            "gcloud",
            "container",
            "images",
            "describe",
            image,
            "--format=value(image_summary.digest)",
        )
        for command in (("crane", "digest", image), describe):
            digest = self.ask(*command).stdout.strip() if self.has(command[0]) else ""
            if re.fullmatch("sha256:[0-9a-f]{64}", digest):
                return f"{argument}@{digest}"
        return argument

    def find(self, job: ClusterJob) -> str | None:
        return job.name if job.name in self._statuses() else None

    def poll(self, jobs: Sequence[ClusterJob]) -> Mapping[str, State]:
        listed = self._statuses()
        pods = self.get("pods", f"--selector={_JOBSET_LABEL} in ({','.join(job.name for job in jobs)})")
        return {
            job.name: workload_state(
                listed[job.name],
                [pod for pod in pods if pod["metadata"]["labels"][_JOBSET_LABEL] == job.name],
            )
            for job in jobs
            if job.name in listed
        }

    def observe(self, job: ClusterJob, state: State) -> State:
        state = super().observe(job, state)
        if state.phase is not JobPhase.ENDED:
            return state
        # The list says only that it has finished. The wait's exit status says how.
        reply = self._xpk("list", f"--wait-for-job-completion={job.name}", "--timeout=10")
        if reply.ok:
            return dataclasses.replace(state, cause=Cause.COMPLETED, detail="", suspects=())
        if reply.code == _NOT_COMPLETED:
            return state
        return dataclasses.replace(
            state, phase=JobPhase.UNKNOWN, detail=f"xpk has no verdict: {error_output(reply)}"
        )

    def delete(self, job: ClusterJob) -> None:
        if not job.name:
            raise ValueError("without a name, xpk would delete every workload on the cluster")
        reply = self._xpk("delete", f"--workload={job.name}", must_finish=True)
        # xpk exits 1 both when there is no such workload and when kubectl fails.
        if not reply.ok and (reply.code is None or self.find(job)):
            raise Unreachable(error_output(reply))

    def ask(self, *argv: str, must_finish: bool = False) -> Reply:
        Path(self.env["KUBECONFIG"]).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        return super().ask(*argv, must_finish=must_finish)

    def _statuses(self) -> dict[str, tuple[str, str]]:
        reply = self._xpk("list", "--filter-by-job=ci-")
        if not reply.ok or (listed := statuses(reply.stdout)) is None:
            raise Unreachable(error_output(reply))
        return listed

    def _xpk(self, verb: str, *options: str, must_finish: bool = False) -> Reply:
        where = (f"--{key}={value}" for key, value in self.address.items())
        return self.ask("xpk", "workload", verb, *where, *options, must_finish=must_finish)
