import io
import json
import sys

import pytest

from ci_gen.results.folder import JobFolder
from tests.reports.samples import cluster_fault, crashed, failed, passed, store


@pytest.fixture
def results(root):
    return root / "results"


@pytest.fixture
def report_on(cli, root):
    def report(plan, *arguments):
        (root / "plan.txt").write_text(plan)
        return cli("report", "--planned", "plan.txt", *arguments)

    return report


@pytest.mark.parametrize(
    ("jobs", "code"),
    [
        ([passed()], 0),
        ([passed(), cluster_fault()], 75),
        ([cluster_fault(), crashed()], 3),
        ([cluster_fault(), crashed(), failed()], 1),
        ([failed(blocking=False), crashed()], 3),
        ([failed(blocking=False, quarantine="flaky")], 0),
    ],
)
def test_exits_as_the_worst_blocking_job(cli, results, jobs, code):
    store(results, *jobs)
    assert cli("report").code == code


@pytest.mark.parametrize("exists", [True, False])
def test_no_results_is_never_green(cli, results, exists):
    if exists:
        (results / ".scratch/a/attempt-1").mkdir(parents=True)
    outcome = cli("report")
    assert outcome.code == 2
    assert "ci-gen run" in outcome.err


def test_a_job_that_began_and_left_no_result_is_missing(cli, results):
    store(results, passed())
    JobFolder.of(results, "gpt/killed/dev").attempt(1).mkdir(parents=True)
    outcome = cli("report")
    assert outcome.code == 1
    assert "MISSING gpt/killed/dev" in outcome.out


@pytest.mark.parametrize("content", ["", "{", "[]", '{"id": "a/b/c"}', '{"id": "a/b/c", "status": "fine"}'])
def test_an_unreadable_result_is_missing(cli, report_on, results, content):
    store(results, passed("a/b/c"))
    JobFolder.of(results, "a/b/c").result_file.write_text(content)
    for outcome in (cli("report"), report_on("a/b/c\n")):
        assert outcome.code == 1
        assert "MISSING a/b/c" in outcome.out
        assert "cannot be read" in outcome.out


def test_a_planned_job_with_no_result_fails_the_report(report_on, results):
    store(results, passed("a/b/c"))
    outcome = report_on("a/b/c\r\n\r\na/b/d\r\n")
    assert outcome.code == 1
    assert "MISSING a/b/d" in outcome.out
    assert "2 jobs: 1 missing, 1 passed" in outcome.out


def test_a_pass_of_another_run_does_not_count(report_on, results, monkeypatch):
    monkeypatch.setenv("CI_PIPELINE_ID", "8")
    store(results, passed("a/b/c", run="gitlab-7"), passed("a/b/d", run="gitlab-8"))
    jobs = report_on("a/b/c\na/b/d", "--format", "json").json["jobs"]
    assert [job["outcome"] for job in jobs] == ["missing", "passed"]
    assert "gitlab-7, not gitlab-8" in jobs[0]["reason"]


def test_a_job_that_may_fail_may_also_be_missing(report_on, results):
    store(results, failed("a/b/d"))
    outcome = report_on("a/b/c\tallow_failure\na/b/d\tallow_failure\n")
    assert outcome.code == 0
    assert "1 failed (1 not blocking), 1 missing (1 not blocking)" in outcome.out


def test_unplanned_results_are_left_out_and_an_empty_plan_says_so(report_on, results):
    store(results, failed())
    for output_format in ("terminal", "markdown", "html"):
        outcome = report_on("", "--format", output_format)
        assert outcome.code == 0
        assert "No jobs were planned" in outcome.out
        assert "drift" not in outcome.out


def test_a_misspelt_mark_in_the_plan_is_an_error_with_its_line(report_on):
    outcome = report_on("a/b/c\na/b/d\tallow-failure\n")
    assert outcome.code == 2
    assert "plan.txt:2: unknown mark 'allow-failure'" in outcome.err


def test_reads_the_plan_from_standard_input(cli, results, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a/b/c\n")))
    assert "MISSING a/b/c" in cli("report", "--planned", "-").out


@pytest.mark.parametrize("place", ["ci-gen-a.b.c", "."])
def test_finds_a_result_where_github_unpacks_it(report_on, root, place):
    JobFolder(root / "downloads" / place).write_result(passed("a/b/c"))
    assert report_on("a/b/c", "--results", "downloads").code == 0


def test_this_runs_result_wins_over_a_later_one_of_another_run(report_on, results):
    JobFolder(results / "ci-gen-a.b.c").write_result(failed("a/b/c"))
    store(results, passed("a/b/c", run="other", finished_at="2030"))
    assert "FAILED a/b/c" in report_on("a/b/c").out


def test_writes_several_formats_and_still_prints(cli, root, results):
    store(results, failed(), passed())
    outcome = cli("report", "--write", "junit=out/a.xml", "--write", "html=b.html", "--write", "json=c=d")
    assert outcome.code == 1
    assert "FAILED gpt/drift" in outcome.out
    assert (root / "out/a.xml").read_text().startswith("<?xml")
    assert (root / "b.html").read_text().startswith("<!doctype html>")
    data = json.loads((root / "c=d").read_text())
    assert (data["exit_code"], data["totals"]["failed"], data["totals"]["crashed"]) == (1, 1, 0)


@pytest.mark.parametrize(("value", "message"), [("htm=a", "Did you mean 'html'?"), ("html", "FORMAT=PATH")])
def test_a_bad_write_option_is_explained(cli, results, value, message):
    outcome = cli("report", "--write", value)
    assert outcome.code == 2
    assert message in outcome.err


@pytest.mark.parametrize(("job", "code"), [(passed(), 2), (crashed(), 3)])
def test_a_file_that_cannot_be_written_costs_no_other_output(cli, root, results, job, code):
    store(results, job)
    (root / "file").touch()
    outcome = cli("report", "--write", "html=file/a.html", "--write", "junit=a.xml")
    assert outcome.code == code
    assert "cannot write" in outcome.err
    assert (root / "a.xml").exists()


def test_in_ci_the_next_command_fetches_first_and_the_page_is_linked(cli, root, results, monkeypatch):
    variables = {
        "CI_PIPELINE_ID": "8",
        "CI_SERVER_URL": "https://git.example.invalid",
        "CI_PROJECT_PATH": "g/p",
        "CI_PROJECT_DIR": str(root),
        "CI_JOB_URL": "https://git.example.invalid/g/p/-/jobs/9",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    store(results, failed("a/b/c", run="gitlab-8"), failed("a/b/d", run="gitlab-8"))
    text = cli("report", "--format", "markdown", "--write", "html=out/the page.html").out
    fetch = "ci-gen golden fetch https://git.example.invalid/g/p/-/pipelines/8"
    assert f"{fetch} a/b/c --accept" in (root / "out/the page.html").read_text()
    assert f"{fetch} a/b/c a/b/d --accept" in text
    assert "(https://git.example.invalid/g/p/-/jobs/9/artifacts/file/out/the%20page.html)" in text


@pytest.mark.parametrize(("flags", "start"), [((), "<!doctype"), (("--format", "json"), "{")])
def test_a_files_ending_gives_the_format_unless_one_is_named(cli, results, flags, start):
    store(results, failed())
    outcome = cli("report", "--output-path", "page.html", *flags)
    assert (outcome.code, outcome.err) == (1, "1 job: 1 failed\n")
    assert (results.parent / "page.html").read_text().lower().startswith(start)
