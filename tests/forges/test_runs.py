"""Which server, project and token a run's name leads to. No request is made."""

import pytest

from ci_gen.base.errors import InputError
from ci_gen.forges.runs import find_run

TOKENS = {"GITLAB_TOKEN": "lab", "GH_TOKEN": "hub"}
OWN = {"GITLAB_HOST": "git.example"}
UNDER_A_PATH = {"GITLAB_HOST": "https://git.example/lab/"}


@pytest.mark.parametrize(
    ("text", "remote", "env", "api", "project", "token"),
    [
        ("https://gitlab.com/a/b/c/-/pipelines/7/failures?x", None, {}, "gitlab.com/api/v4", "a/b/c", "lab"),
        ("https://github.com/a/b/actions/runs/7/job/9", None, {}, "api.github.com", "a/b", "hub"),
        ("https://hub.example/a/b/actions/runs/7", None, {}, "hub.example/api/v3", "a/b", None),
        ("https://git.example/a/b/-/pipelines/7", None, {}, "git.example/api/v4", "a/b", None),
        ("https://git.example/a/b/-/pipelines/7", None, OWN, "git.example/api/v4", "a/b", "lab"),
        ("https://gitlab.com/a/b/-/pipelines/7", None, OWN, "gitlab.com/api/v4", "a/b", None),
        ("https://git.example@x.example/a/b/-/pipelines/7", None, OWN, "x.example/api/v4", "a/b", None),
        ("https://git.example:8/a/b/-/pipelines/7", None, OWN, "git.example:8/api/v4", "a/b", None),
        (
            "https://git.example/lab/a/b/-/pipelines/7",
            None,
            UNDER_A_PATH,
            "git.example/lab/api/v4",
            "a/b",
            "lab",
        ),
        ("7", "git@github.com:a/b.git", {}, "api.github.com", "a/b", "hub"),
        ("#7", "https://user:word@gitlab.com/a/b/c.git", {}, "gitlab.com/api/v4", "a/b/c", "lab"),
        ("7", "ssh://git@git.example:2222/a/b.git", OWN, "git.example/api/v4", "a/b", "lab"),
        ("7", "git@gitlab.example:a/b", {}, "gitlab.example/api/v4", "a/b", None),
        ("github-7", "https://code.example/a/b/", {}, "code.example/api/v3", "a/b", None),
        ("7", None, {"GITHUB_RUN_ID": "1", "GITHUB_REPOSITORY": "a/b"}, "api.github.com", "a/b", "hub"),
    ],
)
def test_a_token_goes_to_its_own_server_only(text, remote, env, api, project, token):
    run = find_run(text, TOKENS | env, remote)
    assert (run.server.api, run.project, run.number, run.server.token) == (
        f"https://{api}",
        project,
        7,
        token,
    )


def test_a_token_for_https_does_not_go_out_over_http():
    assert find_run("http://git.example/a/b/-/pipelines/7", TOKENS | OWN, None).server.token is None


@pytest.mark.parametrize(
    ("text", "remote", "message"),
    [
        ("latest", None, "neither the id nor the address"),
        ("https://git.example/a/b/-/merge_requests/7", None, "/-/pipelines/ID"),
        ("7", None, "no git remote"),
        ("7", "/srv/git/project.git", "no git remote"),
        ("7", "git@code.example:a/b.git", "Write gitlab-7 or github-7"),
    ],
)
def test_a_run_that_cannot_be_placed_is_explained(text, remote, message):
    with pytest.raises(InputError, match=message):
        find_run(text, {}, remote)
