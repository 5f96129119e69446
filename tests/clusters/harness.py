"""Drives the attempt loop with a plain bash script for a workload."""

import os
import shlex
import shutil
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import psutil

from ci_gen.base.export import Exporter
from ci_gen.base.schema import validate
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.clusters.hosts.host import CodeToCopy as Version
from ci_gen.clusters.registry import cluster_schema
from ci_gen.clusters.settings import Cluster, Resources
from ci_gen.judge.crash import diagnose, scheduler_claim
from ci_gen.judge.log_signatures import Signatures
from ci_gen.launch.checkout import take_snapshot
from ci_gen.plan.config import load_config
from ci_gen.results.environment import Environment
from ci_gen.results.folder import JobFolder
from ci_gen.results.inputs import Inputs, PlannedInputs, RecordedCode
from ci_gen.submit.attempts import run_attempts
from ci_gen.submit.copies import CopyRequest
from ci_gen.submit.interface import AttachInputs, SubmitContext, Workload
from ci_gen.submit.session import ClusterSession


def cluster(settings):
    """From the YAML of an entry of `clusters`."""
    parsed = parse_yaml(textwrap.dedent(settings), "ci-gen.yaml")
    validate(parsed, cluster_schema({"test": parsed}))
    return Cluster("test", parsed["type"], parsed)


@dataclass
class Review:
    attempt: object
    next_attempt: str | None = None
    has_progressed: bool = False


class Bash:
    """The body finds its folders in $OUT and $SCRATCH."""

    def __init__(self, body, job_id="gpt/tiny/dev", judge=Review, should_stop=None, **resources):
        self.should_stop = should_stop
        self.body = textwrap.dedent(body)
        self.job_id = job_id
        self.judge = judge
        self.resources = Resources(**resources)
        self.reviewed = []

    def script(self, site):
        out, scratch, root = map(shlex.quote, (site.output, site.scratch, site.root))
        return f'OUT={out} SCRATCH={scratch}\nmkdir -p "$OUT" "$SCRATCH"\ncd {root}\n{self.body}\n'

    def review(self, attempt, output):
        self.reviewed.append((attempt, {p.name: p.read_text() for p in output.glob("*") if p.is_file()}))
        return self.judge(attempt)


class Launcher:
    def __init__(self, root, workload, settings="type: local", env=(), run="local", **options):
        self.workload = workload
        self.cluster = cluster(settings)
        self.folder = JobFolder.of(root / "results", workload.job_id)
        self.copy = None
        self.statuses = []
        self.chunks = []
        self.stop = threading.Event()
        env = {**os.environ, **dict(env)}
        self.context = SubmitContext(
            root,
            Exporter(take_snapshot(load_config(root))),
            run,
            env,
            self.stop,
            self.statuses.append,
            self.chunks.append,
            **options,
        )

    def of_commit(self, folder):
        """Runs the code in FOLDER/code, and keeps the job's folder beside it."""
        results = self.folder.path.parent
        code = Version(
            str(folder), lambda destination: shutil.copytree(folder / "code", destination, dirs_exist_ok=True)
        )
        self.copy = CopyRequest("job", {".": code}, "a commit", is_isolated=True)
        self.context = replace(self.context, results=results)
        self.folder = JobFolder.of(folder, self.workload.job_id)
        return self

    def dry_run(self):
        return ClusterSession(self._workload(), self.folder, self.context).dry_run()

    def _workload(self):
        own = self.workload
        snapshot = self.context.snapshot
        planned = PlannedInputs(Inputs(RecordedCode(snapshot.id)), snapshot, lambda _: True)
        attaching = AttachInputs(planned, lambda _: Environment())
        return Workload(
            own.job_id, self.cluster, own.resources, own.script, own.should_stop, attaching, self.copy
        )

    def _attempts(self):
        signatures = Signatures(self.cluster.common.fault_signatures)

        def judge(attempt, folder, _):
            claim = scheduler_claim(attempt, diagnose(attempt, folder, [], signatures, self.stop.is_set))
            attempt = replace(attempt, cause=claim.cause, detail=claim.detail, suspect_nodes=claim.suspects)
            return self.workload.review(attempt, folder.output(attempt.number))

        return tuple(one.attempt for one in run_attempts(self._workload(), judge, self.folder, self.context))

    def start(self):
        pool = ThreadPoolExecutor(1)
        self.future = pool.submit(self._attempts)
        pool.shutdown(wait=False)
        return self

    def finish(self):
        try:
            return self.future.result(timeout=180)
        finally:
            self.stop.set()

    def run(self):
        return self.start().finish()

    def wait_for(self, text):
        """In the statuses or the live log."""

        def is_there():
            if self.future.done() and text not in self.said + self.shown:
                raise AssertionError(
                    f"ended without '{text}': {self.future.result()}\n{self.said}{self.shown}"
                )
            return text in self.said + self.shown

        until(is_there)
        return self

    @property
    def said(self):
        return "\n".join(self.statuses)

    @property
    def shown(self):
        return "".join(self.chunks)


def causes(attempts):
    return [attempt.cause.value for attempt in attempts]


def until(condition, seconds=120):
    """Generous, because it only runs out when a test fails."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting after {seconds} s"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
