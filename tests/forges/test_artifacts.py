import pytest

from ci_gen.forges.api import connect
from ci_gen.forges.runs import find_run
from tests.forges.server import TOKEN


@pytest.mark.parametrize("forge", ["github"], indirect=True)
@pytest.mark.parametrize("suffix", ["", "@2"])
def test_the_last_attempt_counts_although_its_id_is_lower(forge, suffix):
    name = "ci-gen-gpt.tiny.dev"
    for attempt, time in ((name + suffix, "06:19:28"), (name, "04:28:06")):
        forge.upload(attempt, b"")
        forge.artifacts[-1]["created_at"] = f"2026-07-26T{time}Z"
    run = find_run(forge.run_url, {"GH_HOST": forge.url, "GH_TOKEN": TOKEN}, None)
    with connect(run.server, run.project) as github:
        assert [(one.name, one.number) for one in github.archives(run.number)] == [(name, 1)]
