"""What `explain` does for a trainer that is not PyTorch, and which versions it compares."""

import json
import shlex

import pytest

from tests.projects import CASE, JOB, make_project
from tests.support import commit_all, exhaustive, git, write_files

COUNT = 30
SETTINGS = "".join(f"v{number}=0\n# keeps the hunks apart\n" for number in range(COUNT))


@pytest.fixture
def project(root):
    def make(model_config="", shift="0", command="bash run.sh"):
        make_project(root, model_config, spec=f"command: {command}")
        script = f'. ./settings.sh\nexport SHIFT=$(({shift}))\necho "pid $$, $RANDOM left"\necho "shift is $SHIFT"\n. ./train.sh\n'
        write_files(root, {"settings.sh": SETTINGS, "run.sh": script, ".gitignore": "calls.txt\nresults\n"})
        return commit_all(root)

    return make


def explained(cli, *options, code=0):
    outcome = cli("explain", JOB, "--format=json", *options)
    assert outcome.code == code, outcome.err
    return json.loads(outcome.out)


def change_all(root):
    (root / "settings.sh").write_text(SETTINGS.replace("=0", "=1"))


@pytest.mark.slow
def test_it_names_the_inputs_the_metric_and_the_log_line_but_claims_nothing_about_tensors(root, cli, project):
    project("MODEL_ARGS: {--lr: 0.1, --old: true}\nENV_VARS: {MORE: 0}", shift="MORE")
    write_files(root, {f"{CASE}/model_config.yaml": "MODEL_ARGS: {--lr: 0.2}\nENV_VARS: {MORE: 2}"})
    answer = explained(cli)
    assert answer["changed_inputs"] == ["--lr: 0.1 -> 0.2", "--old: set -> not set", "$MORE: 0 -> 2"]
    assert answer["first_value"] == {"metric": "lm loss", "step": 1, "good": 99, "bad": 101}
    assert answer["first_log_line"] == {"good": "shift is 0", "bad": "shift is 2"}
    assert (answer["first_difference"], answer["reproducible"], answer["runs"]) == (None, True, 3)
    assert answer["coverage"][0].startswith("No tensor was traced")


@pytest.mark.slow
def test_a_change_without_effect_exits_1_and_says_what_was_not_covered(root, cli, project):
    project()
    change_all(root)
    outcome = cli("explain", JOB)
    assert outcome.code == 1
    assert "No tensor was traced" in outcome.out and "The metrics are identical" in outcome.out
    assert "logs:" not in outcome.out and "tensors that were traced" not in outcome.out


@pytest.mark.slow
def test_a_job_that_differs_from_itself_does_not_blame_the_change(root, cli, project):
    project(shift="-$$")
    change_all(root)
    answer = explained(cli, "--hunks")
    assert (answer["compared"], answer["reproducible"], answer["hunks"]) == ("repeats", False, [])


@pytest.mark.slow
def test_a_change_that_makes_the_job_noisy_is_blamed(root, cli, project):
    project(shift="-v3 * $$")
    write_files(root, {"settings.sh": SETTINGS.replace("v3=0", "v3=1")})
    answer = explained(cli)
    assert (answer["compared"], answer["reproducible"]) == ("versions", False)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_one_guilty_hunk_among_30_takes_at_most_12_runs_and_changes_nothing_of_the_users(root, cli, project):
    project(shift="v17")
    change_all(root)
    state = git(root, "status", "--porcelain"), git(root, "for-each-ref"), git(root, "diff")
    answer = explained(cli, "--hunks")
    assert answer["hunks"] == [{"file": "settings.sh", "start": 35, "lines": 1}] and answer["runs"] <= 12
    assert (git(root, "status", "--porcelain"), git(root, "for-each-ref"), git(root, "diff")) == state


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_pair_that_matters_only_together_is_found_across_commits_and_edits(root, cli, project):
    good = project(shift="v4 * v21")
    write_files(root, {"settings.sh": SETTINGS.replace("v4=0", "v4=1")})
    commit_all(root)
    change_all(root)
    assert [hunk["start"] for hunk in explained(cli, "--good", good, "--hunks")["hunks"]] == [9, 43]


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_hunk_comes_with_the_new_file_that_it_needs_and_with_no_other(root, cli, project):
    project(shift="v9")
    settings = SETTINGS.replace("v2=0", ". ./z_harmless.sh || exit").replace("v9=0", ". ./z_new.sh || exit")
    write_files(root, {"settings.sh": settings, "z_new.sh": "v9=3\n", "z_harmless.sh": "v2=1\n"})
    hunks = explained(cli, "--hunks")["hunks"]
    assert [(hunk["file"], hunk["start"]) for hunk in hunks] == [("settings.sh", 19), ("z_new.sh", 1)]


@pytest.mark.slow
def test_a_nan_is_no_noise_and_its_own_hunk_is_found(root, cli, project):
    project("ENV_VARS: {EACH_STEP: '((v1 && step == 5)) && loss=1; ((v5 && step == 4)) && loss=NaN'}")
    write_files(root, {"settings.sh": SETTINGS.replace("v1=0", "v1=1").replace("v5=0", "v5=1")})
    answer = explained(cli, "--hunks")
    assert answer["reproducible"] and [hunk["start"] for hunk in answer["hunks"]] == [11]


@pytest.mark.slow
def test_the_hunk_behind_a_crash_is_found(root, cli, project):
    project()
    write_files(root, {"settings.sh": SETTINGS.replace("v1=0", "v1=1").replace("v5=0", "exit 4")})
    outcome = cli("explain", JOB, "--hunks")
    assert outcome.code == 0 and "The run of your working tree crashed" in outcome.out
    assert "1 of 2 hunks causes it:\n    settings.sh:11\n      -v5=0\n      +exit 4" in outcome.out


@pytest.mark.slow
@pytest.mark.parametrize("was_committed", [True, exhaustive(False)])
def test_the_command_of_a_red_verdict_compares_with_the_goldens_commit(root, cli, project, was_committed):
    project(shift="v1 + v2")
    write_files(root, {"settings.sh": SETTINGS.replace("v1=0", "v1=1")})
    recorded_at = commit_all(root) if was_committed else None
    assert (cli("launch").code, cli("golden", "accept", "--force").code) == (1, 0)
    with_golden = commit_all(root)
    change_all(root)
    commit_all(root)
    (command,) = [line.split(None, 1)[1] for line in cli("launch").out.splitlines() if "why?" in line]
    answer = json.loads(cli(*shlex.split(command)[1:], "--format=json").out)
    assert (answer["good"], answer["first_value"]["bad"]) == (recorded_at or with_golden, 101)


@pytest.mark.slow
def test_without_a_recorded_commit_it_takes_the_merge_base(root, cli, project):
    base = project(shift="v1")
    git(root, "commit", "--allow-empty", "-m", "later")
    git(root, "checkout", "-b", "topic", base)
    change_all(root)
    commit_all(root)
    assert explained(cli)["good"] == base


def test_a_crash_is_offered_the_search_for_hunks(root, cli, project, monkeypatch):
    project()
    monkeypatch.setenv("AT_END", "exit 1")
    assert f"ci-gen explain {JOB} --scope mr --hunks" in cli("launch").out


def test_bad_input_is_named_before_anything_runs(root, cli, project):
    make_project(root)
    assert "not in a git repository" in cli("explain", JOB).err
    project()
    outcome = cli("explain", JOB, "--good", "nowhere")
    assert outcome.code == 2 and "git knows no revision 'nowhere'" in outcome.err


def test_when_both_copies_lack_ignored_data_it_names_linked_paths(root, cli):
    make_project(root)
    trainer = "cat data/train.txt\n" + (root / "train.sh").read_text()
    write_files(
        root, {".gitignore": "data\ncalls.txt\n", "data/train.txt": "x", "train.sh": f"set -e\n{trainer}"}
    )
    commit_all(root)
    write_files(root, {"train.sh": f"set -e\nSHIFT=1\n{trainer}"})
    text = cli("explain", "gpt/tiny/dev/dgx_h100").out
    assert "'linked_paths'" in text and "No tensor was traced" not in text


@pytest.mark.slow
def test_a_golden_that_is_not_committed_does_not_lead_to_the_commit_of_the_one_before(root, cli, project):
    project(shift="v1 + v2")
    write_files(root, {"remark.txt": "a later commit than the old golden's"})
    head = commit_all(root)
    write_files(root, {"settings.sh": SETTINGS.replace("v1=0", "v1=1")})
    assert cli("launch").code == 1 and cli("golden", "accept").code == 0
    assert f"{head[:10]} (without the edits that the golden was recorded with)" in cli("explain", JOB).out
