"""Reports explain a red: groups, a shared setting, both sides, reuse, rules and notes."""

import random
import re
from dataclasses import replace

import pytest

from ci_gen.compare.verdict import Against, Verdict
from ci_gen.reports.alike import shared_setting
from ci_gen.reports.formats import render
from ci_gen.reports.report import Report
from ci_gen.reports.summary import summarize
from ci_gen.reports.terminal import summary_text
from ci_gen.results.result import Attempt, Cause
from tests.projects import TRAINER, flat, golden_text
from tests.reports.samples import HOSTILE, crashed, curve, failed, passed
from tests.support import write_files

READ_BY_PEOPLE = ["terminal", "markdown", "html"]
RED, GREEN = failed(repeats=2, steps=33), passed(repeats=1, steps=2)


def text_of(kind, *results):
    text = re.sub(
        r"<(style|script)>.*?</\1>| class=\"[^\"]*\"", "", render(kind, Report(results)), flags=re.S
    )
    return flat(text.replace("\\", "").replace("\u200b", ""))


def job(sample, name, platform="h100", **settings):
    job_id = f"gpt/{name}/dev/{platform}"
    accept = sample.accept and f"ci-gen golden accept {job_id}"
    return replace(
        sample, id=job_id, accept=accept, settings={"environment": "dev", "platform": platform} | settings
    )


@pytest.mark.parametrize("kind", READ_BY_PEOPLE)
def test_failures_that_look_alike_get_one_example_and_one_command(kind):
    jobs = [job(RED, f"t{n}") for n in range(4)]
    jobs[2] = replace(jobs[2], notes=("also failing on main",))
    text = text_of(kind, *jobs, crashed())
    assert "4 jobs failed alike" in text and "also failing on main" in text
    assert "ci-gen golden accept --like gpt/t0/dev/h100" in text
    assert kind == "html" or text.count("first of") == text.count("golden accept") == 1


def crashed_with(job_id, line):
    attempt = Attempt(1, Cause.APPLICATION_ERROR, error_line=line)
    return crashed(job_id, cause=attempt.cause, reason=line, attempts=(attempt,))


def test_what_differs_in_kind_is_not_grouped():
    slow = Verdict((curve(drift_from=31), curve("iteration-time", drift_from=31)))
    jobs = [
        job(RED, "a"),
        replace(job(RED, "also slower"), verdicts=(slow,)),
        replace(job(RED, "cannot be accepted"), accept=None),
        replace(job(RED, "excused"), blocking=False),
        crashed("c/1", reason="rank 3 ran out of memory"),
        crashed("c/2", reason="rank 12 ran out of memory"),
        crashed_with("c/3", "KeyError: 'lr'"),
        crashed_with("c/4", "IndexError: index 7 is out of range"),
        crashed_with("c/5", "IndexError: index 12 is out of range"),
    ]
    assert sorted(len(group.results) for group in summarize(jobs).groups) == [1, 1, 1, 1, 1, 2, 2]


@pytest.mark.slow
def test_a_bug_behind_one_flag_is_named_in_the_comment(root, cli):
    names = [f"t{n}" for n in range(8)]
    files = {
        "train.sh": '[[ " $* " != *" --use-distributed-optimizer "* ]] || SHIFT=1\n' + TRAINER,
        "recipes/gpt.yaml": "spec: {model: gpt, command: bash train.sh, environment: dev, platforms: cpu}\n"
        f"products: [{{scope: mr, test_case: {names}}}]",
    }
    for number, name in enumerate(names):
        flags = f"--tp: {number % 2 + 1}" + ", --use-distributed-optimizer: true" * (number % 3 == 0)
        files[f"test_cases/gpt/{name}/model_config.yaml"] = f"MODEL_ARGS: {{{flags}}}"
        files[f"test_cases/gpt/{name}/golden_values_dev.json"] = golden_text()
    write_files(root, files)
    said = "all 3 have `--use-distributed-optimizer`; none of the 5 that pass"
    assert said in flat(cli("run").out)
    comment = cli("report", "--format", "markdown")
    assert comment.code == 1 and said in comment.out
    assert cli(*re.search("ci-gen (golden accept .*)", comment.out)[1].split()).code == 0


@pytest.mark.parametrize(
    ("bad", "good", "said"),
    [
        ({"--tp": "2"}, {"--tp": "1"}, "all 5 have `--tp 2`; none of the 9 that pass"),
        ({"A": "1", "--b": ""}, {}, "have `A=1`, `--b`;"),
        ({}, {"--fused": ""}, "all 5 lack `--fused`;"),
        ({"platform": "a100"}, {}, "have `platform=a100`"),
    ],
)
def test_a_value_an_absence_and_a_platform_can_be_what_is_shared(bad, good, said):
    failing, passing = (
        [job(RED, f"f{n}", **bad) for n in range(5)],
        [job(GREEN, f"p{n}", **good) for n in range(9)],
    )
    assert said in shared_setting(failing, passing).describe()


def test_one_test_that_fails_on_many_platforms_is_no_evidence_against_its_flags():
    failing = [job(RED, "one", platform=f"p{n}", **{"--own": ""}) for n in range(6)]
    passing = [job(GREEN, f"t{m}", platform=f"p{n}") for n in range(6) for m in range(9)]
    assert shared_setting(failing, passing) is None


def test_failures_that_fall_at_random_are_seldom_explained():
    rng, explained = random.Random(1), 0
    for _ in range(300):
        flags = [{f"--f{n}": "" for n in range(40) if rng.random() < 0.2} for _ in range(12)]
        jobs, count = [job(GREEN, f"t{n}", **one) for n, one in enumerate(flags)], rng.choice([2, 3, 4])
        explained += bool(shared_setting(jobs[:count], jobs[count:]))
    assert explained <= 9


def test_a_setting_is_found_across_groups_and_stays_text():
    flag = {f"--{HOSTILE}": ""}
    jobs = [
        job(sample, f"{name}{n}", **flag) for name, sample in (("a", RED), ("b", crashed())) for n in (1, 2)
    ]
    jobs += (job(GREEN, f"p{n}") for n in range(9))
    assert "Of the jobs that failed or crashed, all 4 have" in text_of("markdown", *jobs)
    assert "<img" not in render("html", Report(tuple(jobs)))
    markdown = render("markdown", Report(tuple(jobs)))
    outside_code = re.sub(r"(?s)(`+)(?!`).*?(?<!`)\1(?!`)|\\<", "", markdown)
    assert "@all" in markdown and not re.search("<img|@all", outside_code)


@pytest.mark.parametrize("kind", [*READ_BY_PEOPLE, "junit"])
@pytest.mark.parametrize(
    ("against", "name", "said"),
    [
        (Against.BASE, "fedcba9876543210", "0123456789 compared with the base fedcba9876"),
        (Against.REFERENCE_JOB, "gpt/dp1/dev/h100", "compared with the reference job gpt/dp1/dev/h100"),
    ],
)
def test_both_sides_are_named_and_nothing_is_offered_for_acceptance(kind, against, name, said):
    def held(result):
        metrics = [replace(result.verdicts[-1].metrics[0], summary="differs")]
        return replace(result, against=name, golden="g.json", verdicts=(Verdict(tuple(metrics), against),))

    text = text_of(kind, held(RED), held(GREEN))
    assert said in text and "golden" not in text and "accept" not in text


@pytest.mark.parametrize("kind", [*READ_BY_PEOPLE, "junit"])
def test_reused_jobs_are_named_with_their_run_and_the_saving(kind):
    origin = dict(
        reused_from="gitlab-7", reused_commit="abcdef0123456", reused_finished_at="2026-01-01T10:20:30Z"
    )
    reused = [replace(job(GREEN, name), saved_gpu_hours=2.5, **origin) for name in "ab"]
    text = text_of(kind, *reused, GREEN)
    assert (
        text.count(
            "reused the values of run gitlab-7 at commit abcdef0123 on 2026-01-01 10:20 UTC, which saved 2.5 GPU-hours"
        )
        == 2
    )
    assert "gpt/b/dev/h100 (reused from run gitlab-7 at commit" in summary_text(reused)
    assert kind == "junit" or "2 reused from run gitlab-7, saving 5.0 GPU-hours" in text


@pytest.mark.parametrize("kind", ["terminal", "markdown"])
def test_a_reused_job_is_marked_also_where_a_group_only_names_it(kind):
    jobs = [replace(job(RED, f"t{n:02}"), reused_from="7" if n == 20 else None) for n in range(40)]
    assert re.search(r"gpt/t20/dev/h100`? \(reused from run 7\)", text_of(kind, *jobs))


@pytest.mark.parametrize("kind", READ_BY_PEOPLE)
def test_a_green_job_shows_its_rules_and_its_notes(kind):
    metric = replace(curve(), kind="loss", wide_band=0.4, notes=("Its noise band is wide.",))
    green = replace(GREEN, verdicts=(Verdict((metric,), notes=("Dropped 3 values that differ.",)),))
    text = text_of(kind, green)
    assert "loss: noise band of 5 runs" in text
    in_view = text.partition("<details>")[0] if kind == "markdown" else text
    for shown in (in_view, summary_text([green])):
        assert "noise band is wide" in shown and "Dropped 3 values" in shown


def test_a_note_of_a_later_repeat_is_kept():
    notes = [("Dropped 3 values.",), ("Dropped 3 values.", "1 outlier forgiven.")]
    verdicts = tuple(Verdict((replace(curve(), notes=own),), repeat=n) for n, own in enumerate(notes, 1))
    text = text_of("terminal", replace(GREEN, verdicts=verdicts))
    assert text.count("Dropped") == 1 and "1 outlier forgiven" in text


def test_a_note_that_several_metrics_have_is_said_once():
    metrics = tuple(replace(curve(name, steps=2), notes=("Uncalibrated.",)) for name in "abcd")
    assert "a, b, c and 1 more: Uncalibrated." in summary_text([replace(GREEN, verdicts=(Verdict(metrics),))])


def test_what_is_judged_over_all_repeats_names_none_of_them():
    speed = Verdict((curve("time", drift_from=31),), Against.BASE, repeat=0)
    verdicts = (*passed().verdicts, replace(speed, metrics=(curve("time"),)))
    assert "in 2 repeats" in text_of("terminal", passed(verdicts=verdicts))
