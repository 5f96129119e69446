import pytest
import yaml

from tests.pipelines.projects import generated, jobs_of, row, run_lines, write_project

NO_CONFIGS = "exit_code_only: [gpt/*]\n"


def many(count):
    return row([f"case_{number}" for number in range(count)])


def test_long_names_fit_needs_and_stay_apart(root, cli):
    # With the model, the environment and the platform, the ids have 128, 129, 301 and 301 characters.
    names = ["x" * 111, "x" * 112, "x" * 283 + "a", "x" * 283 + "b"]
    write_project(root, row(names[1], time_limit=60), row([names[0], *names[2:]]))
    jobs = jobs_of(generated(cli, "--enable-warmup"))
    del jobs["report"]
    assert [len(name) for name in jobs] == [128] * 4
    assert f"gpt/{names[0]}/dev/dgx_a100" in jobs
    [needed] = {need["job"] for job in jobs.values() for need in job["needs"]}
    assert jobs[needed]["variables"]["CI_GEN_JOB"] == f"gpt/{names[1]}/dev/dgx_a100"
    launched = {run_lines(root, job["script"])[1][0][3] for job in jobs.values()}
    assert launched == {f"gpt/{name}/dev/dgx_a100" for name in names}


@pytest.mark.parametrize(
    "model", [".hidden", ".post", "report", "warm-up", "stages", "pages", "true", "3.10"]
)
def test_no_model_name_hides_a_job_or_takes_a_reserved_stage(root, cli, model):
    write_project(root, model=model)
    pipeline = generated(cli)
    [job, report] = jobs_of(pipeline).values()
    assert pipeline["stages"] == [job["stage"], report["stage"]]
    assert isinstance(job["stage"], str) and job["stage"] not in (".post", "report", "warm-up")


@pytest.mark.parametrize("name", ["x" * 129, "variables", ".hidden"])
def test_a_dependent_job_that_gitlab_cannot_name_is_refused(root, cli, name):
    write_project(root)
    outcome = cli("generate", "--dependent-job", name)
    assert outcome.code == 2 and "--dependent-job" in outcome.err


def test_a_pipeline_is_measured_as_gitlab_does_by_its_parsed_size(root, cli):
    write_project(root, many(1500))
    arguments = ["--container-image", "registry.example.org/" + "x" * 300]
    outcome = cli("generate", *arguments, "--output-path", "child.yml")
    assert outcome.code == 2 and not (root / "child.yml").exists()
    assert "bytes once parsed" in outcome.err and "--shard" in outcome.err
    assert "gitlab.limits.yaml_bytes" in outcome.err

    write_project(root, many(1500), config=NO_CONFIGS + "gitlab: {limits: {yaml_bytes: 9000000, jobs: 2000}}")
    outcome = cli("generate", *arguments)
    assert (outcome.code, outcome.err) == (0, "")
    assert len(outcome.out) < 1_000_000  # the file itself is far below the limit


def test_what_jobs_share_stands_once(root, cli):
    write_project(root, many(50), config="install: ./a-long-script\ngitlab: {image: 'python:3.12'}")
    text = cli("generate").out
    assert [text.count(word) for word in ("python:3.12", "exit_codes", "login-a", "ci-gen cancel")] == [1] * 4
    assert text.count("./a-long-script") == 2  # before_script and after_script


def test_more_jobs_than_the_free_tier_allows_get_a_warning(root, cli):
    write_project(root, many(499), config=NO_CONFIGS)
    assert cli("generate").err == ""
    write_project(root, many(500))
    outcome = cli("generate")
    assert outcome.code == 0 and "501 jobs, and GitLab.com's Free tier allows 500" in outcome.err


@pytest.mark.slow
def test_more_jobs_than_any_tier_allows_are_refused(root, cli):
    write_project(root, many(2000))
    outcome = cli("generate")
    assert outcome.code == 2 and "has 2,001 jobs, above GitLab's limit of 2,000" in outcome.err


@pytest.mark.parametrize(
    ("limit", "too_low", "enough"), [("jobs", 3, 4), ("artifact_bytes", 500, 9000), ("needs", 1, 2)]
)
def test_each_limit_can_be_set(root, cli, limit, too_low, enough):
    arguments = ["generate", "--enable-warmup", "--dependent-job", "build"]
    write_project(root, many(3), config=f"gitlab: {{limits: {{{limit}: {too_low}}}}}")
    outcome = cli(*arguments)
    assert outcome.code == 2 and f"gitlab.limits.{limit}" in outcome.err
    write_project(root, many(3), config=f"gitlab: {{limits: {{{limit}: {enough}}}}}")
    assert cli(*arguments).code == 0


def test_more_than_fifty_needs_are_refused(root, cli):
    needs = [{"job": f"job{number}", "optional": True} for number in range(51)]
    write_project(root, config=yaml.dump({"gitlab": {"test_jobs": {"*": {"needs": needs}}}}))
    assert "51 needs, above GitLab's limit of 50" in cli("generate").err
