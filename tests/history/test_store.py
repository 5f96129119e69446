"""Adding results to a folder and to a branch."""

import json
import shlex
import subprocess
import sys

import pytest

from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Status
from tests.bisect.repository import commit, make_repository
from tests.history.samples import CONFIG, found, result, write_store
from tests.projects import JOB, make_project
from tests.support import CI_GEN, commit_all, git, write_files

ON_BRANCH = "history: {branch: ci-gen-history}"


def add(cli, root, *results):
    for one in results:
        JobFolder.of(root / "results", one.id).write_result(one)
    write_files(root, {"results/.gitignore": "*"})
    return cli("history", "add")


def runs(cli):
    return found(cli, JOB)["jobs"][0]["runs"]


def with_remote(root):
    """Returns the commit, and the bare repository."""
    make_project(root, config=ON_BRANCH)
    head, remote = commit_all(root), root.parent / "remote.git"
    git(root, "clone", "-q", "--bare", ".", remote)
    git(root, "remote", "add", "origin", remote)
    return head, remote


@pytest.mark.slow
@pytest.mark.parametrize("config", [CONFIG, ON_BRANCH])
def test_run_adds_its_results_and_adding_again_changes_nothing(root, cli, config):
    make_project(root, config=config)
    head = commit_all(root)
    assert cli("run").code == 0
    state = lambda: (sorted(root.glob("store/**/*")), git(root, "for-each-ref"))  # noqa: E731
    before = state()
    assert cli("history", "add").out == "Nothing new to add.\n"
    assert state() == before and git(root, "status", "--porcelain") == "?? calls.txt"
    (run,) = runs(cli)
    assert (run["commit"], run["branch"], run["status"], run["is_default"]) == (head, "main", "passed", True)
    assert run["values"] == {"lm loss": 90, "num-zeros": 7}
    assert "Added 1 result to" in add(cli, root, result("other", commit=head)).out
    assert len(runs(cli)) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"reused_from": "run-1"},
        {"options": ("--against", "main")},
        {"options": ("--enable-lightweight-mode",)},
    ],
)
def test_what_is_no_new_sample_is_not_added(root, cli, fields):
    make_project(root, config=CONFIG)
    assert "Nothing new" in add(cli, root, result(**fields)).out
    assert cli("history").out == "The history has no runs yet.\n"


@pytest.mark.parametrize(
    ("env", "branch", "counts"),
    [
        ({"CI_COMMIT_REF_NAME": "trunk", "CI_DEFAULT_BRANCH": "trunk"}, "trunk", True),
        (
            {"CI_COMMIT_REF_NAME": "main", "CI_DEFAULT_BRANCH": "main", "CI_MERGE_REQUEST_IID": "7"},
            "main",
            False,
        ),
        ({"CI_COMMIT_REF_NAME": "fix", "CI_DEFAULT_BRANCH": "main"}, "fix", False),
        ({"GITHUB_REF": "refs/heads/main"}, "main", True),
        ({"GITHUB_REF": "refs/pull/7/merge", "GITHUB_HEAD_REF": "main"}, "main", False),
    ],
)
def test_in_ci_only_the_default_branch_counts(root, cli, monkeypatch, env, branch, counts):
    make_project(root, config=CONFIG)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    add(cli, root, result(commit=commit_all(root)))
    assert [(run["branch"], run["is_default"]) for run in runs(cli)] == [(branch, counts)]


def test_in_a_checkout_edits_and_other_branches_do_not_count(root, cli):
    make_project(root, config=CONFIG)
    on_main = commit_all(root)
    git(root, "checkout", "-q", "-b", "fix")
    for second, fields in enumerate(
        [dict(commit=on_main), dict(commit=on_main, dirty=True), dict(commit=commit_all(root))]
    ):
        add(cli, root, result(finished_at=f"2026-01-01T00:00:0{second}Z", **fields))
    assert [(run["branch"], run["is_default"]) for run in runs(cli)] == [
        ("main", True),
        ("main", False),
        ("fix", False),
    ]


def test_runs_are_ordered_as_git_orders_their_commits(root, cli):
    commits = make_repository(root, [""] * 12)
    write_store(
        root,
        [
            result(time=1.1 if n >= 6 else 1.0, commit=commits[n])
            for n in (7, 0, 11, 3, 6, 1, 9, 2, 10, 4, 8, 5)
        ],
    )
    assert [(one["commit"], one["good"]) for one in found(cli)["shifts"]] == [(commits[6], commits[5])]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"values":[1.0]', '"values":[NaN]'), "do not fit"),
        (lambda text: text.replace('"status"', '"state"'), "lacks 'status'"),
        (lambda text: text.replace('"format_version":1', '"format_version":2'), "takes a newer ci-gen"),
    ],
)
def test_a_damaged_file_is_named_and_passed_over(root, cli, damage, words):
    write_store(root, [result()] * 3)
    first, second, _ = sorted(root.glob("store/*/*.json"))
    first.write_text(damage(first.read_text()))
    second.write_text(
        json.dumps(json.loads(second.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n"
    )
    done = cli("history")
    assert done.code == 0 and "2 runs" in done.out
    assert f"{first.name}: passed over" in done.err and words in done.err


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("{path: train.sh/store}", "cannot read the history"),
        ("{path: $NOT_SET/store}", "ci-gen.yaml:1: a variable in"),
        ("{branch: kept, remote: ../absent.git}", "cannot reach the branch kept"),
        ("{branch: main}", "Give the history a branch of its own"),
        ("{branch: 'a b'}", "git allows no branch named"),
        ("{branch: a, path: b}", "either 'path' or 'branch'"),
    ],
)
def test_a_store_out_of_reach_gives_a_note_and_changes_no_verdict(root, cli, config, words):
    make_project(root, config=f"history: {config}")
    head = commit_all(root)
    done = cli("run") if "absent" in config else add(cli, root, result(commit=head))
    assert done.code == 0 and "were not added to the history" in done.err and words in done.err
    assert cli("history").code in (2, 75) and git(root, "rev-parse", "main") == head


def test_a_refused_push_names_the_token(root, cli, monkeypatch):
    monkeypatch.setattr("ci_gen.history.branch_store.time.sleep", lambda _: None)
    head, remote = with_remote(root)
    write_files(remote, {"hooks/pre-receive": "#!/bin/sh\necho protected branch; exit 1\n"})
    (remote / "hooks/pre-receive").chmod(0o755)
    done = add(cli, root, result(commit=head))
    assert done.code == 0 and "protected branch" in done.err and "CI_GEN_HISTORY_TOKEN" in done.err


@pytest.mark.exhaustive
@pytest.mark.slow
def test_24_writers_at_once_lose_nothing(root, cli):
    """Half share one clone, and the others have a shallow one each, as CI jobs do."""
    head, remote = with_remote(root)
    commands = []
    for number in range(24):
        is_one_clone = number < 12
        clone, results = (
            root if is_one_clone else root.parent / f"clone{number}",
            root.parent / f"results{number}",
        )
        if not is_one_clone:
            git(root, "clone", "-q", "--depth", "1", remote.as_uri(), clone)
        JobFolder.of(results, JOB).write_result(result(commit=head, run=f"run-{number}"))
        commands.append(([CI_GEN, "history", "add", "--results", results], clone))
    writers = [
        subprocess.Popen(command, cwd=clone, stdout=subprocess.PIPE, text=True) for command, clone in commands
    ]
    assert {writer.communicate()[0] for writer in writers} == {
        "Added 1 result to the branch ci-gen-history.\n"
    }
    assert len(git(remote, "ls-tree", "-r", "ci-gen-history").splitlines()) == len(runs(cli)) == 24
    assert git(root, "status", "--porcelain") == "" and git(root, "branch") == "* main"


GIT_SERVER = """
import base64, http.server, os, subprocess, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        logins = [base64.b64decode(one.split()[1]) for one in self.headers.get_all("Authorization", [])]
        if [login.partition(b":")[2] for login in logins] != [b"may-write"]:
            return self.send_error(403)
        path, _, query = self.path.partition("?")
        env = dict(os.environ, GIT_PROJECT_ROOT=".", GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="ci", PATH_INFO=path)
        env.update(QUERY_STRING=query, REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers.get("Content-Type", ""))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n" + reply)

    do_POST = do_GET

server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.mark.slow
def test_over_http_the_token_replaces_the_checkouts_credentials(root, cli, monkeypatch):
    head, _ = with_remote(root)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with subprocess.Popen(
        [sys.executable, "-c", GIT_SERVER], cwd=root.parent, stdout=subprocess.PIPE
    ) as server:
        try:
            host = f"127.0.0.1:{int(server.stdout.readline())}"
            git(root, "remote", "set-url", "origin", f"http://job:may-read@{host}/remote.git")
            git(root, "config", f"http.http://{host}/.extraheader", "Authorization: Basic YTpi")
            refused = add(cli, root, result(commit=head))
            assert "403" in refused.err and "may-read" not in refused.text
            monkeypatch.setenv("CI_GEN_HISTORY_TOKEN", "may-write")
            assert "Added 1 result" in cli("history", "add").out
            assert "may-read" not in git(root.parent / "remote.git", "log", "-p", "ci-gen-history")
        finally:
            server.kill()


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_slowdown_under_the_threshold_passes_and_is_shown_at_its_commit_and_confirmed(root, cli):
    commits = make_repository(root, ["noise=1"], "[lm loss, iteration-time]", config=CONFIG)
    cli("launch"), cli("golden", "accept", "--force")
    for number in range(1, 36):
        commits.append(
            commit_all(root)
            if number == 1
            else commit(root, f"noise=1 time={1030 if number >= 20 else 1000}", f"Change {number}")
        )
        if number % 3 == 1:  # as a nightly job would
            assert cli("run").code == 0
    (shift,) = found(cli)["shifts"]
    assert (shift["commit"], shift["good"], round(shift["change"], 2)) == (commits[22], commits[19], 0.03)
    assert cli(*shlex.split(shift["bisect"])[1:], "--format", "json").json["culprit"] == commits[20]
    done = cli("bisect", JOB)
    assert f"The history gives {commits[19][:10]} as the good commit" in done.out
    assert f"The first bad commit is {commits[20][:10]}" in done.out


def test_a_fault_of_the_cluster_is_kept_with_its_cause(root, cli):
    make_project(root, config=CONFIG)
    add(cli, root, result(status=Status.CLUSTER_FAULT, summaries=()))
    assert [(run["cause"], run["values"]) for run in runs(cli)] == [("node_failure", {})]


def test_a_record_keeps_the_unit_that_the_log_named(root, cli):
    source = "METRIC_SOURCE: {pattern: 'step=(?P<step>[0-9]+) step_time=(?P<step_time>[0-9]+)'}"
    metrics = f"{source}\nMETRICS: [step_time]\nCHECKS: {{step_time: {{max: 500}}}}"
    command = """command: 'for step in $(seq 9); do echo "step=$step step_time=400ms"; done'"""
    make_project(root, model_config=metrics, spec=command, config=CONFIG, golden=False)
    cli("run")
    (record,) = root.glob("store/*/*.json")
    assert [metric["unit"] for metric in json.loads(record.read_text())["metrics"][0]] == ["ms"]


def test_the_page_of_a_job_that_never_ran_shows_its_golden(root, cli):
    make_project(root, config=CONFIG)
    commit_all(root)
    page = cli("history", JOB, "--format", "html").out
    assert "It has not run on the default branch." in page and "has had 1 version" in page
