import json
import os
import sys
import time
from dataclasses import replace

import pytest

from ci_gen.reports import publish
from ci_gen.reports.report import Report
from tests.forges.server import SOMEONE, TOKEN, Reply
from tests.reports.samples import crashed, failed, passed, store

only_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


@pytest.fixture
def job(forge, root, monkeypatch):
    """Makes this the report job of run 100, for merge or pull request 5. It has one crash to report."""
    (root / "event.json").write_text(json.dumps({"pull_request": {"number": 5}}))
    variables = {
        "gitlab": {
            "CI_SERVER_URL": forge.url,
            "CI_API_V4_URL": f"{forge.url}/api/v4",
            "CI_PIPELINE_ID": "100",
            "CI_PIPELINE_SOURCE": "parent_pipeline",
            "CI_PROJECT_PATH": "group/project",
            "CI_MERGE_REQUEST_PROJECT_ID": "42",
            "CI_MERGE_REQUEST_IID": "5",
            "GITLAB_TOKEN": TOKEN,
        },
        "github": {
            "GITHUB_SERVER_URL": forge.url,
            "GITHUB_API_URL": f"{forge.url}/api/v3",
            "GITHUB_RUN_ID": "100",
            "GITHUB_REPOSITORY": "group/project",
            "GITHUB_EVENT_PATH": str(root / "event.json"),
            "GITHUB_STEP_SUMMARY": str(root / "summary.md"),
            "GITHUB_TOKEN": TOKEN,
        },
    }
    for name, value in variables[forge.kind].items():
        monkeypatch.setenv(name, value)
    store(root / "results", crashed("a/b/c"))


@pytest.fixture
def post(cli, job):
    return lambda title="dev": cli("report", "--post", "--title", title)


@pytest.fixture
def scheduled(job, storage, monkeypatch):
    for name in ("CI_MERGE_REQUEST_IID", "GITHUB_EVENT_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CI_GEN_PIPELINE_SOURCE", "schedule")
    monkeypatch.setenv("GITHUB_EVENT_NAME", "schedule")
    monkeypatch.setenv("CI_GEN_WEBHOOK_URL", f"{storage.url}/services/hook-secret")


def test_posts_once_and_then_updates_in_place(forge, post, root):
    outcome = post()
    assert (outcome.code, "Commented on" in outcome.err) == (3, True)
    assert "rank 3 ran out of memory" in forge.comments[0]["body"]

    store(root / "results", passed("a/b/c"))
    outcome = post()
    assert (outcome.code, "Updated the comment" in outcome.err) == (0, True)
    (comment,) = forge.comments
    assert "the job passed" in comment["body"]
    assert "memory" not in comment["body"]


def test_each_title_has_its_own_comment(forge, post):
    for title in ("dev", "lts --> x", "dev", "lts --> x"):
        post(title)
    assert ["❌ dev:" in comment["body"] for comment in forge.comments] == [True, False]


def test_finds_its_comment_on_the_third_page(forge, post, root):
    for _ in range(230):
        forge.comment("looks good", SOMEONE)
    ours = forge.comment("")
    for _ in range(230):
        forge.comment("looks good", SOMEONE)
    post()
    ours["body"] = forge.comments.pop()["body"]
    forge.requests.clear()
    store(root / "results", passed("a/b/c"))
    post()
    assert "the job passed" in ours["body"]
    assert len(forge.comments) == 461
    assert forge.requests[-2].query["page"] == "3"


def test_leaves_a_copy_that_someone_else_pasted_alone(forge, post):
    post()
    pasted = forge.comment(forge.comments.pop()["body"] + "why?", SOMEONE)
    post()
    assert len(forge.comments) == 2
    assert pasted["body"].endswith("why?")


@only_github
def test_a_personal_token_finds_its_owners_comment(forge, post):
    post()
    forge.comments[0]["user"] = SOMEONE
    forge.faults.append(("GET", "/user", Reply(body=SOMEONE)))
    assert "Updated the comment" in post().err


def test_an_older_run_does_not_overwrite_a_newer_one(forge, post, root, monkeypatch):
    post()
    monkeypatch.setenv("CI_PIPELINE_ID" if forge.kind == "gitlab" else "GITHUB_RUN_ID", "99")
    store(root / "results", passed("a/b/c"))
    assert "a later run wrote it" in post().err
    assert "❌" in forge.comments[0]["body"]


def test_500_failures_fit_in_one_comment(forge, job):
    one = failed(reason="a long message " * 100)
    jobs = tuple(replace(one, id=f"gpt/gpt3_mr_mcore_te_tp2_pp2_{n:03}/dev/dgx_h100") for n in range(500))
    for _ in range(2):
        publish.post(Report(jobs), os.environ, print)
    (comment,) = forge.comments
    assert "500 jobs: 500 failed" in comment["body"]
    assert all(each.id in comment["body"] for each in jobs)
    assert "<- first of 20" in comment["body"]


def test_a_read_only_token_gives_a_note_and_leaves_the_verdict(forge, post, root):
    store(root / "results", passed("a/b/c"))
    forge.fail("POST", "", 403, "Forbidden")
    outcome = post()
    assert outcome.code == 0
    assert "the comment was not posted" in outcome.err
    assert "403 Forbidden" in outcome.err
    assert ("`api` scope" if forge.kind == "gitlab" else "pull-requests: write") in outcome.err


@pytest.mark.parametrize(("token", "note"), [("", "no token"), ("wrong", "401"), ("a\nb", "no token has")])
def test_a_missing_or_wrong_token_gives_a_note(forge, post, monkeypatch, token, note):
    monkeypatch.setenv(f"{forge.kind.upper()}_TOKEN", token)
    outcome = post()
    assert outcome.code == 3
    assert note in outcome.err
    assert f"{forge.kind.upper()}_TOKEN" in outcome.err


def test_a_missing_extra_gives_a_note(forge, post, monkeypatch):
    monkeypatch.delitem(sys.modules, f"ci_gen.forges.{forge.kind}", raising=False)
    for package in ("gitlab", "requests"):
        monkeypatch.setitem(sys.modules, package, None)
    outcome = post()
    assert outcome.code == 3
    assert "'forges' extra" in outcome.err


def test_waits_as_long_as_a_rate_limit_asks(forge, post, waits):
    forge.fail("POST", "", 429, headers={"Retry-After": "7"}, times=2)
    post()
    assert waits == [7, 7]
    assert len(forge.comments) == 1


@only_github
def test_a_403_can_be_a_rate_limit(forge, post, waits):
    reset = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 100)}
    forge.fail("POST", "", 403, headers=reset)
    post()
    assert 60 < waits[0] <= 101
    assert len(forge.comments) == 1


@pytest.mark.parametrize(("seconds", "waited"), [("3600", []), ("1", [1] * 4)])
def test_gives_up_on_a_rate_limit_that_lasts(forge, post, waits, seconds, waited):
    forge.fail("POST", "", 429, headers={"Retry-After": seconds}, times=9)
    outcome = post()
    assert (outcome.code, waits) == (3, waited)
    assert "Try again in" in outcome.err


def test_a_server_error_is_retried_except_where_that_could_post_twice(forge, post, waits):
    forge.fail("GET", "notes|comments", 502, times=2)
    forge.fail("POST", "", 500)
    outcome = post()
    assert (outcome.code, waits, forge.comments) == (3, [1, 2], [])
    assert "answered 500" in outcome.err


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", {"odd": 1}, [1]])
def test_an_answer_that_is_not_the_apis_gives_a_note(forge, post, body):
    forge.faults.append(("GET", "notes|comments", Reply(body=body)))
    outcome = post()
    assert outcome.code == 3
    assert "did not answer as its API" in outcome.err


def test_a_next_page_on_another_host_gets_no_token(forge, post, storage):
    link = {"Link": f'<{storage.url}/api/v4/more>; rel="next"'}
    forge.faults.append(("GET", "notes|comments", Reply(body=[], headers=link)))
    post()
    assert TOKEN not in str(storage.requests)
    assert storage.requests or forge.requests[-1].path == "/api/v4/more"


@only_github
def test_the_step_summary_is_added_to_within_its_limit_even_with_no_token(post, root, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    store(root / "results", *(crashed(f"a/b/{n}") for n in range(20)))
    (root / "summary.md").write_text("x" * (2**20 - 2000))
    post()
    summary = (root / "summary.md").read_bytes()
    assert summary.startswith(b"x")
    assert b"21 jobs: 21 crashed" in summary
    assert len(summary) <= 2**20


def test_only_a_scheduled_run_goes_to_chat(forge, post, scheduled, storage, monkeypatch):
    assert "Sent the chat message" in post().err
    (request,) = storage.requests
    assert "CRASHED a/b/c" in request.body["text"]
    assert f"<{forge.run_url}|pipeline>" in request.body["text"]
    assert TOKEN not in str(request)

    monkeypatch.setenv("CI_GEN_PIPELINE_SOURCE", "push")
    monkeypatch.setenv("GITHUB_EVENT_NAME", "push")
    post()
    assert (len(storage.requests), forge.requests) == (1, [])


@only_github
@pytest.mark.parametrize(
    "reply",
    [Reply(404, b"no_service"), Reply(302, headers={"Location": "/"}), Reply(headers={"Content-Length": 9})],
)
def test_a_failed_webhook_gives_a_note_without_its_address(post, scheduled, storage, reply):
    storage.faults.append(("POST", "", reply))
    outcome = post()
    assert outcome.code == 3
    assert "the chat message was not posted" in outcome.err
    assert "hook-secret" not in outcome.text


def test_outside_ci_nothing_is_posted(cli, root):
    store(root / "results", passed())
    outcome = cli("report", "--post")
    assert outcome.code == 0
    assert "not a GitLab or GitHub job" in outcome.err
