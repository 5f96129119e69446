"""Results of every kind, as a launcher would leave them."""

import math
import random
from dataclasses import replace

from ci_gen.compare.verdict import Finding, MetricVerdict, Point, Verdict
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause, Hardware, Result, Status

HOSTILE = (
    "<script>window.hacked=1</script><img src=x onerror='window.hacked=1'> ]]> &amp; **bold** [a](b) "
    "``` `tick` | @all #12 <!channel> \x1b[31mred\x1b[0m \x00\x08 \ufffe é"
)


def curve(metric="lm loss", *, drift_from=None, steps=50, seed=0):
    """A noisy loss in a band of 0.012%, which it leaves at `drift_from`."""
    noise, points = random.Random(seed), []
    for step in range(1, steps + 1):
        golden = 8 + 3 * math.exp(-step / 30) + 0.05 * math.sin(step)
        bad = drift_from is not None and step >= drift_from
        change = noise.uniform(-5e-5, 5e-5) + (2e-4 + 2e-5 * (step - drift_from) if bad else 0)
        points.append(Point(step, golden, golden * (1 + change), golden * 0.99988, golden * 1.00012, bad))
    return MetricVerdict(
        metric,
        Finding.MISMATCH if drift_from else Finding.MATCH,
        f"left its noise band at step {drift_from}" if drift_from else f"matches the golden in {steps} steps",
        "noise band of 5 runs",
        steps,
        sum(point.bad for point in points),
        drift_from,
        tuple(points),
    )


def result(job_id, status, **fields):
    usual = {
        "run": "local",
        "scope": "mr",
        "reproduce": f"ci-gen launch {job_id} --scope mr",
        "commit": "0123456789abcdef",
        "finished_at": "2026-01-02T03:04:05Z",
        "seconds": 312.0,
        "hardware": Hardware("h100", "h100", ("NVIDIA H100",), True),
    }
    return Result(job_id, status, **usual | fields)


def passed(job_id="gpt/fine/dev/h100", repeats=2, steps=50, **fields):
    verdicts = tuple(
        Verdict((curve(steps=steps, seed=f"{job_id}{n}"),), repeat=n) for n in range(1, repeats + 1)
    )
    usual = {"compared": True, "verdicts": verdicts, "n_repeat": repeats, "cause": Cause.COMPLETED}
    return result(job_id, Status.PASSED, **usual | fields)


def failed(job_id="gpt/drift/dev/h100", repeats=3, steps=50, **fields):
    """Its second repeat drifts."""
    green = passed(job_id, repeats, steps)
    red = Verdict((curve(drift_from=31, steps=steps),), repeat=2)
    usual = {
        "status": Status.FAILED,
        "cause": Cause.WRONG_NUMBERS,
        "reason": f"lm loss left its noise band at step 31 (repeat 2 of {repeats})",
        "verdicts": (green.verdicts[0], red, *green.verdicts[2:]),
        "accept": f"ci-gen golden accept {job_id}",
        "log_tail": "iteration 50 done",
    }
    return replace(green, **usual | fields)


def crashed(job_id="gpt/crash/dev/h100", **fields):
    usual = {
        "cause": Cause.OUT_OF_MEMORY,
        "reason": "rank 3 ran out of memory",
        "log_tail": "loading\n10%\r100%\ntorch.OutOfMemoryError: CUDA out of memory",
    }
    return result(job_id, Status.CRASHED, **usual | fields)


def cluster_fault(job_id="gpt/node/dev/h100", **fields):
    attempts = (
        Attempt(1, Cause.PREEMPTION, run_seconds=100, nodes=("h1",)),
        Attempt(2, Cause.NODE_FAILURE, "h2 went down", run_seconds=30, nodes=("h2",)),
    )
    return result(
        job_id,
        Status.CLUSTER_FAULT,
        cause=Cause.NODE_FAILURE,
        reason="h2 went down",
        attempts=attempts,
        **fields,
    )


def every_kind():
    return [
        passed(),
        failed(),
        crashed(),
        cluster_fault(),
        result("gpt/new/dev/h100", Status.FAILED, cause=Cause.MISSING_GOLDEN, reason="it has no golden yet"),
        result("gpt/gone/dev/h100", Status.MISSING, reason="it left no result", reproduce="", seconds=0.0),
        result("gpt/stopped/dev/h100", Status.CANCELLED, cause=Cause.CANCELLED),
        result("gpt/smoke/dev/h100", Status.PASSED, reason="it is a smoke test"),
        result("gpt/fp8/dev/a100", Status.SKIPPED, reason="needs fp8"),
    ]


def hostile():
    """Markup and control characters in every text that comes from a test or its log."""
    metric = replace(curve(HOSTILE, drift_from=31), summary=HOSTILE, rule=HOSTILE, notes=(HOSTILE,))
    return crashed(
        f"gpt/{HOSTILE}/dev",
        reason=HOSTILE,
        log_tail=f"{HOSTILE}\n```\n/merge\n::error::planted\n</pre></details>\n# heading",
        verdicts=(Verdict((metric,)),),
        notes=(HOSTILE,),
        quarantine=HOSTILE,
        accept=HOSTILE,
        golden=HOSTILE,
        scope=HOSTILE,
        commit="<i>`x",
        finished_at="<u>",
        job_url="javascript:window.hacked=1",
    )


def store(results_folder, *results):
    for each in results:
        JobFolder.of(results_folder, each.id).write_result(each)
