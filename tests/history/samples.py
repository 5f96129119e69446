"""Results and stores for the history's tests."""

import hashlib
import json
from dataclasses import replace

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Better
from ci_gen.history.record import RecordedPipeline, record_name, record_text, sample_of
from ci_gen.results.result import Attempt, Cause, Hardware, Result, Status
from ci_gen.results.summary import MetricSummary
from tests.projects import JOB, make_project
from tests.support import write_files

CONFIG = "history: {path: store}"
_CAUSES = {
    Status.PASSED: Cause.COMPLETED,
    Status.FAILED: Cause.WRONG_NUMBERS,
    Status.CLUSTER_FAULT: Cause.NODE_FAILURE,
}


def commit_of(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def job_named(test_case):
    return JOB.replace("tiny", test_case)


def result(job=JOB, time=1.0, status=Status.PASSED, nodes=("n1",), faults=(), cluster="local", **fields):
    """`faults` holds the nodes of each earlier attempt."""
    attempts = [Attempt(1, Cause.NODE_FAILURE, nodes=tuple(lost)) for lost in faults]
    attempts.append(Attempt(len(attempts) + 1, _CAUSES[status], nodes=tuple(nodes), run_seconds=900))
    summaries = (MetricSummary("iteration-time", MetricKind.TIME, Better.LOWER, time),)
    facts = dict(
        summaries=summaries,
        attempts=tuple(attempts),
        hardware=Hardware(cluster),
        finished_at="2026-01-01T00:00:00Z",
    )
    return Result(job, status, cause=_CAUSES[status], **facts | fields)


def write_store(root, pipelines, start=0, branch="main", subject="Change", others=(), **project):
    """Each pipeline is a result or a list of them, at a commit of its own unless they name one.

    `others` are the test cases that the recipes have besides JOB's. `job_named` gives their ids.
    """
    make_project(root, config=CONFIG, **project)
    if others:
        row = f"test_case: {json.dumps(list(others))}, environment: dev, scope: mr, platforms: dgx_h100"
        recipe = f"spec: {{model: gpt, command: bash train.sh, gpus: 0}}\nproducts:\n  - {{{row}}}\n"
        cases = {f"test_cases/gpt/{name}/model_config.yaml": "" for name in others}
        write_files(root, {"recipes/others.yaml": recipe, **cases})
    for number, results in enumerate(pipelines, start):
        results = results if isinstance(results, list) else [results]
        commit, finished = (
            results[0].commit or commit_of(number),
            f"2026-01-{1 + number // 24:02}T{number % 24:02}:00:00Z",
        )
        pipeline = RecordedPipeline(
            f"run-{number}",
            commit,
            number,
            f"{subject} {number}",
            branch,
            False,
            branch == "main",
            "https://forge.invalid/p",
        )
        own = dict(commit=commit, finished_at=finished, job_url=f"https://forge.invalid/jobs/{number}")
        samples = [sample_of(replace(one, **own), pipeline) for one in results]
        write_files(root, {f"store/{record_name(samples)}": record_text(samples)})


def found(cli, *ids):
    done = cli("history", *ids, "--format", "json")
    assert done.code == 0, done.text
    return done.json
