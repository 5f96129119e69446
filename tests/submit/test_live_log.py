"""GitLab keeps the first 4 MiB of a CI job's log, and puts a time stamp of 32 bytes before each line."""

import pytest

from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.submit.live_log import LiveLog, LogBudget
from ci_gen.submit.secrets import Secrets

MIB = 1024 * 1024


def in_gitlab(text):
    return len(text.encode()) + 32 * text.count("\n")


def shown(path, content, room, secrets=()):
    path.write_bytes(content)
    chunks = []
    log = LiveLog(THIS_MACHINE, path, Secrets(secrets), chunks.append, room)
    log.show_rest(give_up=lambda: False)
    return "".join(chunks), log


@pytest.mark.slow
def test_a_job_that_prints_20_mib_shows_its_verdict_within_4_mib(project):
    body = (
        "echo first; yes 'iteration 100 | elapsed: 1.0' | head -c 20971520; echo; echo last; log 1 2; row 3 9"
    )
    text = project.write("type: local", body).launch().exits(1).text
    assert in_gitlab(text) < 3.1 * MIB
    assert text.index("\nfirst\n") < text.index("too long") < text.index("\nlast\n") < text.index("FAILED")
    assert len(project.log()) > 20 * MIB


@pytest.mark.parametrize("line", [b"\n", b"\xff", b"\r5/40", b"x" * 79 + b"\n"], ids=repr)
def test_the_room_holds_for_any_lines_and_any_number_of_attempts(tmp_path, line):
    room, content = LogBudget(100_000, 50_000), line * (MIB // len(line)) + b"\nthe end\n"
    texts = [shown(tmp_path / "log.txt", content, room)[0] for _ in range(8)]
    assert in_gitlab("".join(texts)) < 153_000
    assert all(text.endswith("the end\n") for text in texts)


def test_a_log_that_fits_is_shown_whole(tmp_path):
    assert (
        shown(tmp_path / "log.txt", b"line\n" * 999 + b"no end", LogBudget())[0] == "line\n" * 999 + "no end"
    )


@pytest.mark.parametrize("shift", range(0, 16, 3))
def test_the_end_of_a_cut_log_gives_away_no_part_of_a_secret(tmp_path, shift):
    text, log = shown(
        tmp_path / "log.txt", b"QUJKZ-QUJKZ-QUJ " * 9000 + b"." * shift, LogBudget(0), ["QUJKZ-QUJKZ-QUJ"]
    )
    assert "***" in text and "***" in log.last_line()
    assert not set("QUJKZ") & set(text + log.last_line())
