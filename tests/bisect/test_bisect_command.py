"""`ci-gen bisect` on real commits."""

import signal
import subprocess
import time

import pytest

from tests.bisect.repository import BROKEN, bisect, commit, make_repository, starts
from tests.projects import CASE, JOB, flat
from tests.support import CI_GEN, commit_all, exhaustive, git, write_files

TIMED = "[lm loss, iteration-time]"
SLURM = """
platforms: {dgx_h100: {cluster: bed}}
clusters: {bed: {type: slurm, check_hardware: false, poll_interval: 0.3, workdir: ../work}}
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def forty_commits(root):
    behaviours = [BROKEN if 18 <= n <= 22 else f"loss={int(n >= 29)}" for n in range(41)]
    return make_repository(root, behaviours)


@pytest.mark.slow
def test_it_steps_around_broken_commits_and_leaves_the_checkout_alone(root, cli):
    commits = forty_commits(root)
    write_files(root, {"behaviour.sh": "loss=7"})
    before = git(root, "status", "--porcelain"), git(root, "for-each-ref"), git(root, "reflog")
    done = bisect(cli, commits[0])
    assert done.code == 0, done.text
    assert f"The first bad commit is {commits[29][:10]} Change 29" in done.out
    assert "evidence:   lm loss differs from the good commit at step 1" in done.out
    assert f"confidence: certain, after {starts(root)} runs" in done.out
    assert "stepped around: ImportError" in done.out
    assert "not committed" in done.out
    assert done.out.index("Expect about 10 runs") < done.out.index("run 1:")
    assert starts(root) <= 14
    assert before == (git(root, "status", "--porcelain"), git(root, "for-each-ref"), git(root, "reflog"))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_git_bisect_blames_a_broken_commit_there(root, cli):
    commits = forty_commits(root)
    git(root, "checkout", "-q", commits[0])
    cli("run"), cli("golden", "accept", "--force")
    assert cli("launch", JOB).code == 0
    git(root, "bisect", "start", commits[-1], commits[0])
    assert f"{commits[18]} is the first bad commit" in git(root, "bisect", "run", CI_GEN, "launch", JOB)


@pytest.mark.slow
def test_it_goes_on_after_max_runs_and_names_the_range_that_broken_commits_hide(root, cli):
    commits = make_repository(root, ["", "", BROKEN, "loss=1", "loss=1"])
    first = bisect(cli, commits[0], "--max-runs", "2", "--format", "json")
    assert (first.code, first.json["culprit"], first.json["candidates"]) == (1, None, commits[1:])
    assert "--max-runs 2" in first.json["notes"][0]
    done = bisect(cli, commits[0], "--format", "json")
    assert (done.code, done.json["culprit"], done.json["candidates"]) == (1, None, commits[2:4])
    assert "Going on from 2 earlier runs" in done.err
    assert len(done.json["probes"]) == starts(root) == 7


@pytest.mark.slow
def test_a_change_that_came_with_its_golden_is_listed_and_not_blamed(root, cli):
    make_repository(root, [""])
    hashes = {}
    for name, behaviour, accepts in [
        ("first", "", True),
        ("intended", "loss=1", True),
        ("guilty", "loss=2", False),
    ]:
        write_files(root, {"behaviour.sh": behaviour})
        if accepts:
            cli("run")
            assert cli("golden", "accept").code == 0
        hashes[name] = commit_all(root)
    done = bisect(cli, hashes["first"], "--format", "json")
    assert done.json["culprit"] == hashes["guilty"]
    changes = [(one["commit"], one["accepted"], one["undone"]) for one in done.json["changes"]]
    assert changes == [(hashes["intended"], True, False), (hashes["guilty"], False, False)]
    done = bisect(cli, hashes["first"], "--bad", hashes["intended"])
    assert done.code == 1 and "No commit is to blame" in done.out
    assert "(accepted: it came with a golden update)" in done.out


@pytest.mark.slow
def test_a_revert_undoes_a_change_although_another_lies_between(root, cli):
    (good,) = make_repository(root, ["loss=$(cat a b 2>/dev/null | wc -c)"])
    write_files(root, {"a": "1"})
    reverted = commit_all(root)
    write_files(root, {"b": "22"})
    guilty = commit_all(root)
    git(root, "revert", "--no-edit", reverted)
    answer = bisect(cli, good, "--format", "json").json
    assert answer["culprit"] == guilty
    assert [one["undone"] for one in answer["changes"]] == [True, False, True]


@pytest.mark.slow
def test_on_a_branch_that_merged_main_only_descendants_of_the_good_commit_run(root, cli):
    make_repository(root, ["loss=$(cat on-main on-branch 2>/dev/null | wc -c)"])
    git(root, "checkout", "-q", "-b", "work")
    write_files(root, {"README": "innocent"})
    innocent = commit_all(root)
    git(root, "checkout", "-q", "main")
    write_files(root, {"on-main": "1"})
    commit_all(root)
    git(root, "checkout", "-q", "work")
    git(root, "merge", "-q", "--no-edit", "main")
    write_files(root, {"on-branch": "1"})
    guilty = commit_all(root)
    answer = bisect(cli, "main", "--format", "json").json
    assert answer["culprit"] == guilty and innocent not in [probe["commit"] for probe in answer["probes"]]


@pytest.mark.slow
def test_todays_definition_can_replace_one_that_was_at_fault(root, cli):
    commits = make_repository(root, ["", "loss=1", "loss=1"], model_config="BEFORE_SCRIPT: exit 1")
    config = root / CASE / "model_config.yaml"
    config.write_text(config.read_text().replace("exit 1", f". {CASE}/prepare.sh; . tools/more.sh"))
    write_files(root, {f"{CASE}/prepare.sh": "true", "tools/more.sh": "true"})
    commit_all(root)
    done = bisect(cli, commits[0])
    assert done.code == 1 and "add --todays-definition" in done.out
    assert bisect(cli, commits[0], "--todays-definition", "--format", "json").json["culprit"] == commits[1]


@pytest.mark.slow
def test_commits_that_only_ask_for_other_packages_are_not_cleared(root, cli):
    (good,) = make_repository(root, [""])
    write_files(root, {"requirements.txt": "kernels==2"})
    commit_all(root)
    done = bisect(cli, good)
    assert "No answer" in done.out and "requirements.txt changed between the two commits" in done.out


@pytest.mark.slow
def test_runs_from_before_the_data_changed_do_not_count(root, cli):
    write_files(root, {".gitignore": "data", "data/shift": "1"})
    behaviours = [*["loss=$(cat data/shift)"] * 3, "loss=$(($(cat data/shift) + 5))"]
    commits = make_repository(root, behaviours, config="linked_paths: [data]")
    assert bisect(cli, commits[0], "--max-runs", "2").code == 1
    write_files(root, {"data/shift": "2"})
    done = bisect(cli, commits[0], "--format", "json")
    assert done.json["culprit"] == commits[3] and "what changed: data/shift" in done.err


@pytest.mark.slow
def test_a_merge_is_one_commit_and_asking_again_runs_again(root, cli):
    commits = make_repository(root, [""])
    git(root, "checkout", "-q", "-b", "side")
    commit(root, ""), commit(root, "loss=1")
    git(root, "checkout", "-q", "main")
    git(root, "merge", "-q", "--no-ff", "-m", "Merge side", "side")
    assert "Merge side\n  evidence" in (done := bisect(cli, commits[0])).out
    assert "It is a merge" in done.out
    assert "Going on" not in bisect(cli, commits[0], "--max-runs", "2").out
    assert starts(root) == 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Name one with --good"),
        (("--good", "nope"), "git knows no revision 'nope'"),
        (("--good", "HEAD"), "is the same commit as the bad commit"),
        (("--good", "HEAD", "--bad", "HEAD^"), "is newer than the bad commit"),
        (("--good", "HEAD^", "--metric", "lm_loss"), "Did you mean 'lm loss'?"),
        (("--good", "HEAD^", "--against", "main"), "takes no --against"),
    ],
)
def test_bad_input_costs_no_run(root, cli, flags, message):
    make_repository(root, ["", ""])
    done = cli("bisect", JOB, *flags)
    assert (done.code, starts(root)) == (2, 0)
    assert message in done.err


def test_a_dry_run_gives_the_cost_from_where_the_branches_parted(root, cli):
    commits = make_repository(root, ["", "", ""], row="gpus: 8")
    git(root, "checkout", "-q", "-b", "side", commits[1])
    commit(root, "loss=1")
    done = bisect(cli, "main", "--dry-run")
    assert f"the good commit is {commits[1][:10]}, where they parted" in done.out
    assert "A run costs at most 4.0 GPU-hours" in done.out
    assert (done.code, starts(root)) == (0, 0)


@pytest.mark.slow
def test_a_wrong_run_is_stopped_early_and_only_the_culprit_runs_to_its_end(root, cli):
    slow = "each_step='((step < 3)) || sleep 1.4'"
    commits = make_repository(root, [""] * 2 + [f"loss=1; {slow}"] * 7, config="")
    done = bisect(cli, commits[0], "--format", "json")
    assert done.json["culprit"] == commits[2]
    outcomes = {probe["commit"]: probe["outcome"] for probe in done.json["probes"]}
    assert "stopped" in outcomes[commits[4]]
    assert "stopped" not in outcomes[commits[2]]


@pytest.mark.real
@pytest.mark.xdist_group("slurm")
@pytest.mark.exhaustive
def test_on_slurm_it_finds_a_slowdown_four_at_once(root, cli, slurm, monkeypatch):
    monkeypatch.setenv("CI_PIPELINE_ID", "7")  # a pipeline's jobs share one folder of the workdir
    commits = make_repository(
        root, [f"noise=3 time={1040 if n >= 7 else 1000}" for n in range(13)], TIMED, config=SLURM
    )
    done = bisect(cli, commits[0], "--format", "json")
    assert done.json["culprit"] == commits[7], done.text
    assert done.json["confidence"] >= 0.95
    assert queue() == ""


def queue():
    return subprocess.run(["squeue", "-h", "-t", "PD,R"], capture_output=True, text=True, check=True).stdout


@pytest.mark.real
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("ending", [exhaustive("interrupted"), "killed", exhaustive("killed and cancelled")])
def test_on_slurm_no_job_is_left_and_no_run_is_lost(root, cli, slurm, ending):
    held = "loss=1; until [[ -e $STARTS.go ]]; do sleep 0.1; done"
    commits = make_repository(root, ["", "", held, "loss=1", "loss=1"], config=SLURM)
    child = subprocess.Popen([CI_GEN, "bisect", JOB, "--good", commits[0]], stdout=subprocess.DEVNULL)
    wait_for(lambda: starts(root) == 3)
    assert "already running" in bisect(cli, commits[0]).err
    child.send_signal(signal.SIGINT if ending == "interrupted" else signal.SIGKILL)
    assert child.wait() == (130 if ending == "interrupted" else -9)
    if ending == "killed and cancelled":
        assert f"cancelled {JOB}" in cli("cancel").out
    if ending != "killed":
        wait_for(lambda: not queue())
    (root.parent / "starts.txt.go").touch()
    done = bisect(cli, commits[0], "--format", "json")
    assert done.json["culprit"] == commits[2], done.text
    assert starts(root) - len(done.json["probes"]) == (ending != "killed")
    assert queue() == ""


@pytest.mark.exhaustive
@pytest.mark.parametrize("crashes", [("exit 2", "exit 7"), (". tools/a.sh || exit", ". lib/b.sh || exit")])
@pytest.mark.slow
def test_another_crash_is_not_taken_for_the_one_that_is_sought(root, cli, crashes):
    commits = make_repository(root, ["loss=0", "loss=0", crashes[0], crashes[0], crashes[1], crashes[1]])
    answer = bisect(cli, commits[0], "--format", "json").json
    assert answer["culprit"] != commits[2] and commits[4] in answer["candidates"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "word", ["$(cat /proc/sys/kernel/random/uuid)", exhaustive("$(mktemp -u XXXXXXXXXX)")]
)
def test_a_crash_is_found_although_its_message_has_a_random_part(root, cli, word):
    crash = f'echo "RuntimeError: run {word} failed" >&2; exit 1'
    commits = make_repository(root, ["", "", crash, crash])
    assert bisect(cli, commits[0], "--format", "json").json["culprit"] == commits[2]
    assert starts(root) <= 14


@pytest.mark.slow
def test_runs_from_before_a_variable_changed_do_not_count(root, cli, monkeypatch):
    commits = make_repository(root, [*["loss=$THREADS"] * 3, "loss=$((THREADS + 5))"])
    monkeypatch.setenv("THREADS", "1")
    assert bisect(cli, commits[0], "--max-runs", "2").code == 1
    monkeypatch.setenv("THREADS", "2")
    done = bisect(cli, commits[0], "--format", "json")
    assert (
        done.json["culprit"] == commits[3]
        and "Dropping 2 earlier runs; what changed: the launcher" in done.err
    )


@pytest.mark.slow
def test_a_later_edit_to_a_renamed_test_is_not_blamed_on_the_renaming(root, cli):
    good, *_ = make_repository(root, ["loss=$2"], model_config="MODEL_ARGS: {--shift: 0}")
    git(root, "mv", CASE, f"{CASE}2")
    recipe, config = next(root.glob("recipes/*")), root / f"{CASE}2/model_config.yaml"
    for file, old, new in ((recipe, "tiny", "tiny2"), (config, "shift: 0", "shift: 1")):
        file.write_text(file.read_text().replace(old, new))
        edit = commit_all(root)
    done = cli("bisect", JOB.replace("tiny", "tiny2"), "--good", good, "--format", "json")
    assert done.json["culprit"] == edit and "so it ran today's definition" in flat(done.err)
