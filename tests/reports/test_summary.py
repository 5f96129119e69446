"""The summary of a red run is short, and each command in it works as printed."""

import re
import shlex
import subprocess
import time
from dataclasses import replace

import pytest

from ci_gen.cli.progress import SlowRunStatuses
from ci_gen.compare.verdict import Verdict
from ci_gen.judge.logs import failure_excerpt
from ci_gen.reports.escaping import format_gpu_hours
from ci_gen.reports.formats import render
from ci_gen.reports.next_steps import next_steps
from ci_gen.reports.report import Report
from ci_gen.reports.summary import FetchableRun, summarize
from tests.projects import flat
from tests.reports.samples import cluster_fault, crashed, curve, failed
from tests.support import CI_GEN, commit_all, write_files

TRAINER = """
import json, os, sys
name, scale = sys.argv[1], 1.0
# changes go here
with open(os.path.join(os.environ["OUTPUT_PATH"], "metrics.jsonl"), "w") as file:
    for step in range(1, 21):
        loss = scale * 10 / 3 / step
        if name == "diverges" and scale != 1 and step > 4:
            loss = float("nan")
        print(json.dumps({"step": step, "lm loss": loss}), file=file)
"""
BUGS = """
if name == "crashes":
    raise KeyError("lr")
scale = 1.0 + 1e-9 if name == "diverges" else 1.01 + int(name[1:]) / 1000
"""


def project(root, names):
    files = {
        "train.py": TRAINER,
        "recipes/gpt.yaml": "spec: {model: gpt, command: 'python -S train.py {test_case}', environment: dev, platforms: cpu}\n"
        f"products: [{{scope: mr, test_case: {names}}}]",
    }
    write_files(
        root, files | {f"test_cases/gpt/{name}/model_config.yaml": "METRICS: [lm loss]" for name in names}
    )
    commit_all(root)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_twenty_alike_failures_a_crash_and_a_nan_fit_one_screen_and_each_command_works(root, cli):
    alike = [f"t{number:02}" for number in range(20)]
    project(root, [*alike, "crashes", "diverges"])
    cli("run")
    assert cli("golden", "accept").code == 0
    commit_all(root)
    write_files(root, {"train.py": TRAINER.replace("# changes go here", BUGS)})

    summary = cli("run").out.split("\n\n", 1)[1]
    lines = summary.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 120, summary
    assert "20 jobs failed alike, typically by 1% to 2.9%" in summary
    assert summary.count("is NaN") == 1 and not re.search(r"\d{9}", summary)
    assert "KeyError: 'lr'" in summary and "All intended?" not in summary

    commands = re.findall(r"^  (\S+) +(ci-gen .*)$", summary, re.MULTILINE)
    assert [label for label, _ in commands].count("intended?") == 1
    assert [label for label, _ in commands].count("why?") == 3
    for label, command in sorted(commands, key=lambda pair: pair[0] == "intended?"):
        outcome = cli(*shlex.split(command)[1:])
        expected = (1, 3) if label == "reproduce:" else (0,)
        assert outcome.code in expected, f"{command}\n{outcome.text}"

    assert outcome.out.count("updated") == 20
    after = cli("run", "--like", "gpt/crashes/dev/cpu")
    assert "1 job: 1 crashed" in after.out


def test_like_needs_a_red_job(root, cli):
    project(root, ["t1"])
    cli("run")
    outcome = cli("golden", "accept", "--like", "gpt/t2/dev/cpu")
    assert outcome.code == 2 and "Did you mean 'gpt/t1/dev/cpu'?" in outcome.err


@pytest.mark.slow
def test_a_slowdown_is_offered_a_bisection_that_works_as_printed(root, cli):
    project(root, ["t1"])
    trainer = TRAINER.replace('"lm loss": loss', '"iteration-time": scale')
    write_files(
        root, {"train.py": trainer, "test_cases/gpt/t1/model_config.yaml": "METRICS: [iteration-time]"}
    )
    commit_all(root)
    cli("run")
    cli("golden", "accept")
    commit_all(root)
    write_files(root, {"train.py": trainer.replace("# changes go here", "scale = 2.0")})
    culprit = commit_all(root)

    summary = cli("run").out
    assert "explain" not in summary
    outcome = cli(*shlex.split(re.search(r"since\? +ci-gen (.*)", summary)[1]))
    assert outcome.code == 0 and culprit[:10] in outcome.out.split("\n\n")[-1]
    assert "submitted" not in outcome.out


def labels(result):
    return [step.label for step in next_steps(replace(result, can_run_other_commits=True, golden="g.json"))]


def test_each_kind_of_failure_gets_its_own_next_steps():
    wrong_loss = replace(failed(), verdicts=(Verdict((replace(curve(drift_from=31), kind="loss"),)),))
    slower = replace(failed(), verdicts=(Verdict((replace(curve(drift_from=31), kind="time"),)),))
    assert labels(wrong_loss) == ["reproduce:", "why?", "intended?"]
    assert labels(slower) == ["reproduce:", "since?", "intended?"]
    assert labels(replace(slower, dirty=True)) == ["reproduce:", "intended?"]
    assert labels(crashed()) == ["reproduce:", "since?"]
    assert labels(cluster_fault()) == ["run again:"]
    assert [step.label for step in next_steps(wrong_loss)] == ["reproduce:", "intended?"]


def test_everything_is_offered_for_acceptance_only_if_that_would_succeed():
    other = replace(failed("gpt/other/dev/h100"), verdicts=(Verdict((curve("grad", drift_from=31),)),))
    assert summarize([failed(), other]).accept_all == "ci-gen golden accept"
    assert summarize([failed(), other, crashed()]).accept_all is None


@pytest.mark.parametrize("kind", ["terminal", "markdown", "junit", "html", "json"])
def test_every_format_gives_a_group_the_same_short_command(kind):
    results = tuple(failed(f"gpt/t{number}/dev/h100") for number in range(9))
    report = Report(results, ci_run=FetchableRun("local", "ci-gen golden fetch 7"))
    text = flat(render(kind, report).replace("\\", ""))
    assert "ci-gen golden fetch 7 --like gpt/t0/dev/h100 --accept" in text
    assert kind == "json" or report.summary.groups[0].title in text


@pytest.mark.slow
def test_a_repeat_is_named_only_if_the_repeats_disagree(root, cli):
    project(root, ["t1"])
    cli("run")
    cli("golden", "accept")
    write_files(root, {"train.py": TRAINER.replace("# changes go here", "scale = 2")})
    assert "repeat " not in cli("run", "--n-repeat", "2").out.split("reproduce:")[0]
    write_files(root, {"train.py": TRAINER.replace("# changes go here", "scale = int(os.environ['REPEAT'])")})
    assert "(repeat 2 of 2)" in flat(cli("run", "--n-repeat", "2").out)


@pytest.mark.slow
def test_a_note_that_repeats_give_with_other_figures_is_kept_once(root, cli):
    project(root, ["t1"])
    config = "METRICS: [lm loss]\nCHECKS: {lm loss: {golden: false, max: 1, outliers: 9, exact: false, rel_tol: 0.9}}"
    trainer = TRAINER.replace("# changes go here", "scale = int(os.environ['REPEAT'])")
    write_files(root, {"train.py": trainer, "test_cases/gpt/t1/model_config.yaml": config})
    assert flat(cli("run", "--n-repeat", "2").out).count("out of bounds forgiven") == 1


def test_under_torchrun_the_log_shown_is_that_of_the_first_rank_to_fail(tmp_path):
    def traceback(prefix, error):
        return f'{prefix}Traceback (most recent call last):\n{prefix}  File "train.py", line 3\n{prefix}{error}\n'

    log = tmp_path / "log.txt"
    log.write_text(
        traceback("[rank0]: ", "RuntimeError: Connection closed by peer")
        + traceback("[rank1]: ", "KeyError: 'lr'")
        + "E0101 api.py:882] failed (exitcode: 1) local_rank: 1 (pid: 7) of binary: python\n"
        + traceback("", "ChildFailedError:")
        + "Root Cause (first observed failure):\n[0]:\n  time : now\n  rank      : 1 (local_rank: 1)\n"
    )
    assert failure_excerpt(log) == traceback("[rank1]: ", "KeyError: 'lr'")


def test_a_short_job_does_not_cost_zero():
    assert [format_gpu_hours(hours) for hours in (12, 0.25, 0.002)] == [
        "12.0 GPU-hours",
        "15 GPU-minutes",
        "7.2 GPU-seconds",
    ]


def test_a_search_shows_statuses_only_after_a_silence():
    lines = []
    statuses = SlowRunStatuses(lines.append, quiet_seconds=0.2)
    statuses.add("first", "running")
    statuses.print_result("first is good")
    statuses.add("second", "queued")
    deadline = time.monotonic() + 20
    while len(lines) < 2 and time.monotonic() < deadline:
        time.sleep(0.02)
    statuses.close()
    assert lines == ["first is good", "  second: queued"]


@pytest.mark.slow
def test_the_help_of_bisect_has_only_options_that_apply():
    text = subprocess.run([CI_GEN, "bisect", "--help"], capture_output=True, text=True, check=True).stdout
    assert "--cluster" in text and "--against" not in text
