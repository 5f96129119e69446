import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from ci_gen.base import limits
from ci_gen.base.records import to_json
from ci_gen.compare.verdict import Verdict
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import folder_name
from tests.forges.server import TOKEN, Reply
from tests.reports.samples import crashed, curve, failed, passed, store
from tests.support import git, write_files

only_gitlab = pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)
RED = failed("a/red/dev", candidates=("candidate-1.json",))
GREEN = passed("a/green/dev", candidates=("candidate-1.json",))


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def upload(forge, result, files=None, outside=None, **settings):
    """As the generated pipelines do it."""
    usual = {"result.json": json.dumps(to_json(result)), "candidate-1.json": "{}", "attempt-1/log.txt": "log"}
    name = folder_name(result.id)
    prefix, label = (f"out/results/{name}/", result.id) if forge.kind == "gitlab" else ("", f"ci-gen-{name}")
    members = {prefix + path: text for path, text in (usual | (files or {})).items() if text is not None}
    status = "failed" if result.status.exit_code else "success"
    return forge.upload(label, zipped(members | (outside or {})), **{"status": status} | settings)


def files_in(root):
    return sorted(
        path.relative_to(root).as_posix()
        for path in root.rglob("*")
        if path.is_file() and path.name != ".gitignore"
    )


def fetched(root):
    return sorted(path.name for path in (root / "results").glob("*") if path.name != ".gitignore")


@pytest.fixture
def fetch(cli, forge, root, monkeypatch):
    monkeypatch.setenv("GITLAB_HOST" if forge.kind == "gitlab" else "GH_HOST", forge.url)
    monkeypatch.setenv(f"{forge.kind.upper()}_TOKEN", TOKEN)
    return lambda *arguments: cli("golden", "fetch", forge.run_url, *arguments)


def test_restores_results_and_candidates_and_nothing_else(forge, fetch, root, storage):
    planted = json.dumps(to_json(replace(RED, id="a/planted/dev")))
    upload(forge, RED, {"submission.json": "{}", "attempt-1/output/result.json": planted})
    upload(forge, GREEN, pipeline=101)
    forge.upload("ci-gen-report", zipped({"report.html": "", "result.json": "{}"}), pipeline=100)
    outcome = fetch()
    assert outcome.code == 0
    assert files_in(root) == [
        f"results/a.{job}.dev/{name}"
        for job in ("green", "red")
        for name in ("candidate-1.json", "result.json")
    ]
    assert JobFolder.of(root / "results", RED.id).read_result() == RED
    assert outcome.out.endswith("next: ci-gen golden accept a/red/dev\n")
    assert len(storage.requests) == 3
    assert TOKEN not in str(storage.requests)


def test_like_offers_only_the_jobs_that_failed_in_the_same_way(forge, fetch):
    slower = replace(RED, id="a/slower/dev", verdicts=(Verdict((curve("time", drift_from=9),)),))
    for result in (RED, replace(RED, id="a/same/dev"), slower, GREEN):
        upload(forge, result)
    assert fetch("--like", RED.id).out.endswith("next: ci-gen golden accept a/red/dev a/same/dev\n")


def test_an_id_is_looked_up_in_the_project_of_the_git_remote(forge, fetch, cli, root):
    upload(forge, RED)
    git(root, "init", "-q")
    git(root, "remote", "add", "origin", f"{forge.url}/group/project.git")
    assert cli("golden", "fetch", "100").code == 0
    assert fetched(root) == ["a.red.dev"]


@only_gitlab
def test_older_gitlabs_call_trigger_jobs_bridges(forge, fetch, root):
    forge.trigger_route = "bridges"
    upload(forge, RED)
    fetch()
    assert fetched(root) == ["a.red.dev"]


def test_reads_every_page_and_downloads_only_a_named_job(forge, fetch, root, storage):
    for number in range(240):
        if number == 120:
            upload(forge, RED)
        forge.upload(f"ci-gen-other-{number}", b"")
    assert fetch(RED.id).code == 0
    assert (fetched(root), len(storage.requests)) == (["a.red.dev"], 1)


@pytest.mark.parametrize("arguments", [["--failed"], ["*/r?d/*"]])
def test_narrows_to_failed_or_matching_jobs(forge, fetch, root, arguments):
    upload(forge, RED)
    upload(forge, GREEN)
    assert fetch(*arguments).code == 0
    assert fetched(root) == ["a.red.dev"]


def test_says_so_when_there_is_nothing_to_fetch(forge, fetch):
    outcome = fetch("--failed")
    assert (outcome.code, "has no results of ci-gen" in outcome.err) == (2, True)
    upload(forge, GREEN)
    outcome = fetch("--failed", "--accept")
    assert (outcome.code, "No job failed" in outcome.out) == (0, True)
    for flags in ([], ["--failed"]):
        outcome = fetch("a/gren/dev", *flags)
        assert (outcome.code, "Did you mean 'a/green/dev'?" in outcome.err) == (2, True)


@only_github
def test_a_job_that_was_run_again_counts_by_its_last_try(forge, fetch):
    upload(forge, RED)
    upload(forge, replace(GREEN, id=RED.id))
    assert "a/red/dev   passed" in fetch().out


@pytest.mark.parametrize("listed", [True, False])
def test_expired_artifacts_are_named_and_the_rest_is_fetched(forge, fetch, root, listed):
    upload(forge, RED, expired=listed)
    upload(forge, GREEN)
    forge.fail("GET", "/1/(zip|artifacts)", 404 if forge.kind == "gitlab" else 410)
    outcome = fetch()
    assert outcome.code == 1
    assert "dev: its artifacts have expired" in outcome.err
    assert fetched(root) == ["a.green.dev"]


@only_gitlab
def test_names_tests_that_are_unfinished_and_large_jobs_that_it_passes_over(forge, fetch):
    upload(forge, RED, status="running")
    forge.upload("build 1/2", b"")["artifacts_file"]["size"] = 10**9
    forge.upload("lint", b"", expired=True)
    outcome = fetch()
    assert outcome.code == 1
    assert "a/red/dev: it has not finished" in outcome.err
    assert "skipped 'build 1/2'" in outcome.err
    assert "lint" not in outcome.err


@only_github
@pytest.mark.parametrize(
    ("result", "files", "outside", "message"),
    [
        (RED, {}, {"../escaped.txt": "x"}, "leaves the folder"),
        (RED, {}, {"/escaped.txt": "x"}, "leaves the folder"),
        (RED, {}, {"a\\..\\..\\escaped.txt": "x"}, "leaves the folder"),
        (replace(RED, candidates=("submission.json",)), {"submission.json": "{}"}, {}, "lacks the candidate"),
        (replace(RED, golden="../golden.json"), {}, {}, "no JSON file in the project"),
        (replace(RED, format_version=99), {}, {}, "newer ci-gen"),
        (RED, {"candidate-1.json": None}, {}, "lacks the candidate"),
        (RED, {"candidate-1.json": " " * 100_001}, {}, "unpacks to more"),
        (RED, {"result.json": '{"format_version": 1'}, {}, "cannot be read"),
        (RED, {"result.json": None}, {}, "left no result"),
    ],
)
def test_a_bad_archive_changes_nothing(forge, fetch, root, monkeypatch, result, files, outside, message):
    monkeypatch.setattr(limits, "JSON_BYTES", 100_000)
    store(root / "results", crashed(RED.id))
    upload(forge, result, files, outside)
    outcome = fetch()
    assert outcome.code == 1
    assert message in outcome.err
    assert files_in(root.parent) == ["my project/results/a.red.dev/result.json"]
    assert JobFolder.of(root / "results", RED.id).read_result() == crashed(RED.id)


@only_gitlab
def test_an_id_cannot_lead_out_of_the_results_folder(forge, fetch, root):
    upload(forge, replace(RED, id="../../escaped"))
    fetch()
    assert [name.startswith("my project/results/") for name in files_in(root.parent)] == [True, True]


def test_a_download_that_breaks_off_starts_again_and_a_damaged_one_is_named(forge, fetch, root, storage):
    upload(forge, RED)
    upload(forge, GREEN)
    storage.faults.append(("GET", "/1", Reply(body=b"PK", headers={"Content-Length": 999})))
    storage.files["/2"] = storage.files["/2"][:-30]
    assert "its archive is damaged" in fetch().err
    assert fetched(root) == ["a.red.dev"]


def test_a_server_that_fails_half_way_changes_nothing(forge, fetch, root, waits):
    upload(forge, RED)
    upload(forge, GREEN)
    forge.fail("GET", "/1/(zip|artifacts)", 429, headers={"Retry-After": "3"})
    forge.fail("GET", "/2/(zip|artifacts)", 503, times=5)
    assert fetch().code == 75
    assert (waits, files_in(root)) == ([3, 1, 2, 4, 8], [])


@only_github
def test_replaces_an_earlier_run_whole_but_not_one_in_progress(forge, fetch, root):
    write_files(
        root, {"results/a.red.dev/candidate-2.json": "{}", "results/a.green.dev/submission.json": "{}"}
    )
    upload(forge, RED)
    upload(forge, GREEN)
    assert "a/green/dev: it is being run" in fetch().err
    assert files_in(root / "results") == [
        "a.green.dev/submission.json",
        "a.red.dev/candidate-1.json",
        "a.red.dev/result.json",
    ]


@only_github
def test_the_earlier_run_comes_back_if_the_new_one_cannot_be_put_in_place(forge, fetch, root, monkeypatch):
    def rename(path, target, real=Path.rename):
        if path.name == "new":
            raise OSError(28, "No space left on device")
        return real(path, target)

    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr("ci_gen.accept.replace_folder._exchange", lambda *_: False)
    store(root / "results", crashed(RED.id))
    upload(forge, RED)
    assert fetch().code == 2
    assert files_in(root / "results/a.red.dev") == ["result.json"]


def test_a_token_for_another_server_is_kept_back(forge, fetch, storage, monkeypatch):
    variable = "GITLAB_HOST" if forge.kind == "gitlab" else "GH_HOST"
    monkeypatch.setenv(variable, storage.url)
    outcome = fetch()
    assert outcome.code == 2
    assert f"set {variable}={forge.url}" in outcome.err
    assert TOKEN not in str(forge.requests)


@pytest.mark.slow
@only_gitlab
def test_one_command_turns_a_red_pipeline_into_new_goldens(forge, fetch, cli, root):
    project = {
        "ci-gen.yaml": "platforms: {cpu: {cluster: local}}",
        "recipes/toy.yaml": """
            spec: {model: toy, command: bash train.sh, nodes: 1, gpus: 1}
            products: [{environment: [dev], scope: [mr], platforms: [cpu], test_case: [one]}]
            """,
        "test_cases/toy/one/model_config.yaml": "METRICS: [lm loss]",
        "train.sh": """echo '{"step": 1, "lm loss": 2.5}' > "$OUTPUT_PATH/metrics.jsonl"\n""",
    }
    write_files(root, project)
    assert cli("launch", "toy/one/dev/cpu").code == 1
    forge.upload(
        "toy/one/dev/cpu", zipped({n: (root / n).read_bytes() for n in files_in(root) if "results/" in n})
    )
    shutil.rmtree(root / "results")

    assert fetch("--failed", "--accept").code == 0
    assert cli("launch", "toy/one/dev/cpu").code == 0


def test_an_artifact_that_the_first_release_named_is_fetched_by_its_id(forge, fetch, root, monkeypatch):
    old = replace(RED, id="a/red/dev/size=s")
    monkeypatch.setitem(upload.__globals__, "folder_name", lambda job_id: job_id.replace("/", "."))
    upload(forge, old)
    assert fetch(old.id).code == 0
    assert JobFolder.of(root / "results", old.id).read_result() == old
