from hypothesis import given
from hypothesis import strategies as st

from ci_gen.explain.hunks import Diff, HunkOutcome, smallest_set
from tests.support import commit_all, git

HUNKS = list(range(30))
hunk = st.sampled_from(HUNKS)


@given(st.sets(hunk, min_size=1, max_size=3))
def test_it_finds_just_the_guilty_hunks_in_six_runs_for_each(guilty):
    runs = []

    def run(chosen):
        runs.append(chosen)
        return HunkOutcome.DIFFERS if guilty <= set(chosen) else HunkOutcome.SAME

    assert set(smallest_set(HUNKS, run)) == guilty and len(runs) <= 6 * len(guilty)


@given(hunk, st.dictionaries(hunk, hunk, max_size=3))
def test_the_guilty_hunk_comes_with_those_that_it_needs_and_no_others(guilty, needs):
    def run(chosen):
        if any(needs.get(one, one) not in chosen for one in chosen):
            return HunkOutcome.BROKEN
        return HunkOutcome.DIFFERS if guilty in chosen else HunkOutcome.SAME

    expected = {guilty}
    for _ in needs:
        expected |= {needs.get(one, one) for one in expected}
    assert set(smallest_set(HUNKS, run)) == expected


def test_all_hunks_give_the_bad_version_whatever_the_files_are(root):
    def commit(files):
        for name, content in files.items():
            (root / name).unlink(missing_ok=True) if content is None else (root / name).write_bytes(content)
        return commit_all(root)

    good = commit(
        {
            "a b": b"1\r\n2\r3\r\n4\r\n5",
            "gone": b"x\n",
            "binary": b"\0a",
            "latin": b"\xe9\n=\nb\n",
            "mode": b"x",
        }
    )
    (root / "mode").chmod(0o755)
    bad = commit(
        {"a b": b"0\r\n1\r\n4\r\n5\n6", "gone": None, "binary": b"\0b", "latin": b"=\n\xe8\n", "new": b""}
    )
    diff = Diff(root, good, bad)
    assert len(diff.hunks) == 9 and git(root, "diff", bad, diff.commit_with(diff.hunks)) == ""
    for one in diff.hunks:
        assert Diff(root, good, diff.commit_with([one])).hunks[0].file == one.file
