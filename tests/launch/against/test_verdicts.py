"""--against: the branch and its base take turns in one job, and are compared."""

import json

import pytest

from tests.launch.against.trainer import TRAINER, turns
from tests.projects import CASE, JOB, flat, make_project, result
from tests.support import commit_all, git, write_files


@pytest.mark.slow
def test_a_refactoring_is_green_with_no_golden_and_the_sides_alternate(root, cli, repo):
    base = repo(row="n_repeat: 2")
    write_files(root, {"numbers.sh": "K=$((50 * 2))"})
    commit_all(root)
    git(root, "checkout", "-q", "main")
    write_files(root, {"numbers.sh": "K=7"})  # main has moved on since the branch left it
    commit_all(root)
    git(root, "checkout", "-q", "work")
    before = [git(root, *words) for words in (["status", "-s"], ["for-each-ref"], ["worktree", "list"])]
    index = (root / ".git/index").read_bytes()
    outcome = cli("run", "--against", "main")
    assert outcome.code == 0, outcome.text
    assert turns(root) == ["base 1 100", "head 1 100", "base 2 100", "head 2 100"]
    found = result(root)
    assert (found["against"], found["golden"], found["candidates"]) == (base, None, [])
    assert len(found["attempts"]) == 1 and found["compared"] and found["n_repeat"] == 2
    assert (root / ".git/index").read_bytes() == index
    assert before == [
        git(root, *words) for words in (["status", "-s"], ["for-each-ref"], ["worktree", "list"])
    ]
    assert not list((root / "results").glob(".code"))


@pytest.mark.slow
def test_an_uncommitted_edit_is_red_and_cannot_be_accepted(root, cli, repo):
    repo()
    write_files(root, {"numbers.sh": "K=101"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 1 and "loss differs from the base at step 1" in flat(outcome.out)
    assert result(root)["dirty"] and "golden accept" not in outcome.out
    assert cli("golden", "accept", JOB, "--force").code == 1
    assert not list((root / CASE).glob("golden*"))


@pytest.mark.slow
@pytest.mark.parametrize(("broken", "code"), [("exit 7", 3), ("K=100; TRAINER_LOGS=nan", 1)])
def test_a_fault_of_the_base_is_named_as_its_own_and_is_never_green(root, cli, repo, broken, code):
    nan = '[[ -z $TRAINER_LOGS ]] || echo \'{"step": 21, "loss": NaN}\' >> "$OUTPUT_PATH/metrics.jsonl"'
    base = repo(files={"numbers.sh": broken, "train.sh": TRAINER + nan})
    write_files(root, {"numbers.sh": "K=100"})
    assert cli("launch", "--against", "main").code == code
    assert result(root)["reason"].startswith(f"the base ({base[:10]}): ")


@pytest.mark.slow
def test_a_crash_of_the_branch_is_not_blamed_on_the_base(root, cli, repo):
    repo(row="n_repeat: 2")
    write_files(root, {"numbers.sh": "exit 7"})
    assert cli("launch", "--against", "main").code == 3
    assert result(root)["reason"].startswith("the run of repeat 1 exited with code 7")


@pytest.mark.slow
def test_each_commit_runs_its_own_definition_under_todays_rules(root, cli, repo):
    repo("METRICS: [loss]\nENV_VARS: {OLD_NAME: 100}", {"numbers.sh": "K=$OLD_NAME"})
    today = "METRICS: [loss]\nENV_VARS: {NEW_NAME: 101}\n"
    write_files(root, {"numbers.sh": "K=$NEW_NAME", f"{CASE}/model_config.yaml": today})
    assert cli("launch", "--against", "main").code == 1
    assert turns(root) == ["base 1 100", "head 1 101"]
    write_files(root, {f"{CASE}/model_config.yaml": today + "CHECKS: {loss: {rel_tol: 2%}}"})
    assert cli("launch", "--against", "main", "--judge-again").code == 0
    assert len(turns(root)) == 2


@pytest.mark.slow
def test_a_test_that_the_base_lacks_runs_todays_definition_there(root, cli, repo):
    repo()
    (root / CASE).rename(root / "test_cases/gpt/new")
    recipe = root / "recipes/gpt.yaml"
    recipe.write_text(recipe.read_text().replace("tiny", "new"))
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 0 and "does not have this test, so it ran today's definition" in flat(outcome.out)


def test_sides_that_need_other_nodes_and_unknown_revisions_are_refused(root, cli, repo):
    repo()
    assert "git knows no revision 'mian'" in cli("run", "--against", "mian").err
    make_project(root, "METRICS: [loss]", row="nodes: 2", golden=False)
    outcome = cli("run", "--against", "main")
    assert outcome.code == 2 and "has other nodes, GPUs or tasks at" in outcome.err


@pytest.mark.slow
def test_the_tasks_of_a_job_switch_together(root, cli, repo):
    repo(
        row="nodes: 2, n_repeat: 2",
        files={"numbers.sh": "K=100; ((CI_GEN_TASK)) && sleep 0.3; . ./k.sh", "k.sh": ""},
    )
    write_files(root, {"k.sh": "K=101"})
    assert cli("launch", "--against", "main").code == 1
    assert turns(root) == [line for n in (1, 2) for line in [f"base {n} 100"] * 2 + [f"head {n} 101"] * 2]


@pytest.mark.slow
def test_the_repeats_of_the_base_give_the_band(root, cli, repo):
    noisy = "METRICS: [loss]\nDETERMINISTIC: false"
    repo(noisy, {"numbers.sh": "K=100; NOISE=$((REPEAT * 2))"}, row="n_repeat: 3")
    write_files(root, {"numbers.sh": "K=100; NOISE=$((REPEAT + 3))"})
    assert cli("launch", "--against", "main").code == 0
    write_files(root, {"numbers.sh": "K=102"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 1 and "noise band" in outcome.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("time", "repeats", "code", "words"),
    [
        ("110", 3, 1, "9.8% above the base's (95% interval +7.5% to +12.2%, from 3 runs against 3)"),
        ("$((REPEAT == 2 ? 130 : 100))", 3, 0, "Too few repeats to tell that it stays within 5%"),
        ("100", 1, 0, "One run a side cannot tell a change from noise. Use --n-repeat 3."),
    ],
)
def test_a_timing_takes_the_run_as_the_sample(root, cli, repo, time, repeats, code, words):
    repo("METRICS: [loss, step_time]")
    write_files(root, {"numbers.sh": f"K=100; T={time}"})
    assert cli("launch", "--against", "main", "--n-repeat", repeats).code == code
    assert words in json.dumps(result(root)["verdicts"])


@pytest.mark.slow
def test_a_script_that_would_compare_with_a_golden_is_told_not_to(root, cli, repo):
    script = f"""
    script: |
      GOLDEN_VALUES_PATH={CASE}/golden_values_dev.json N_REPEAT={{n_repeat}}
      OUTPUT_PATH={{assets_dir}} bash train.sh
      grep -q 'SKIP_PYTEST: 1' {CASE}/model_config.yaml
    """
    config = "METRICS: [loss]\nENV_VARS: {A: b}\n"
    repo(config, spec=script, row="n_repeat: 2")
    assert cli("launch", "--against", "main").code == 0
    assert len(turns(root)) == 4 and (root / CASE / "model_config.yaml").read_text() == config


@pytest.mark.slow
def test_a_base_with_a_repeat_that_diverged_gives_no_band(root, cli, repo):
    repo("METRICS: [loss]\nDETERMINISTIC: false", {"numbers.sh": "K=$((100 * REPEAT))"}, row="n_repeat: 2")
    write_files(root, {"numbers.sh": "K=500"})
    assert cli("launch", "--against", "main").code == 1
    assert result(root)["reason"].startswith("the base (") and "band" in result(root)["reason"]


@pytest.mark.slow
def test_a_metric_that_only_the_branch_logs_is_no_failure(root, cli, repo):
    repo()
    logs_more = TRAINER.replace('\\"step\\": $s,', '\\"step\\": $s, \\"grad_norm\\": 1,')
    write_files(root, {"train.sh": logs_more, f"{CASE}/model_config.yaml": "METRICS: [loss, grad_norm]"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 0 and "grad_norm: Not compared, since the base does not log it" in flat(
        outcome.out
    )
    write_files(root, {f"{CASE}/model_config.yaml": "METRICS: [grad_norm]"})
    assert cli("launch", "--against", "main").code == 1


@pytest.mark.slow
def test_a_renamed_metric_is_compared_with_the_golden_or_is_not_compared(root, cli, repo, monkeypatch):
    repo("METRICS: [loss, step_time]")
    renamed = TRAINER.replace('\\"loss', '\\"train_loss')
    write_files(root, {"train.sh": renamed, f"{CASE}/model_config.yaml": "METRICS: [train_loss, step_time]"})
    assert cli("launch", "--against", "main").code == 0 and not result(root)["compared"]
    assert result(root)["reason"] == "your side logs train_loss where the base logs loss"

    assert cli("launch").code == 1 and cli("golden", "accept").code == 0
    write_files(root, {"numbers.sh": "K=150"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 1 and "train_loss differs from the golden" in flat(outcome.out)


@pytest.mark.slow
def test_each_side_gets_the_variables_of_its_own_config(root, cli, repo):
    config = "clusters: {local: {type: local, env: {SCALE: 100}}}"
    repo(files={"numbers.sh": "K=$SCALE"}, config=config)
    write_files(root, {"ci-gen.yaml": config.replace("100", "101")})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 1 and "the two sides differ in the variables in ci-gen.yaml" in flat(outcome.out)


@pytest.mark.slow
def test_a_change_that_reaches_both_sides_is_shown_by_the_golden_or_is_not_compared(
    root, cli, repo, monkeypatch
):
    repo()
    write_files(root, {"ci-gen.yaml": "install: [pip install kernels==2]"})
    assert cli("launch", "--against", "main").code == 0 and not result(root)["compared"]
    assert cli("launch").code == 1 and cli("golden", "accept").code == 0
    assert cli("launch", "--against", "main").code == 0 and result(root)["compared"]
    monkeypatch.setenv("NOISE", "1")
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 1 and "loss differs from the golden" in flat(outcome.out)


@pytest.mark.slow
def test_one_repeat_of_a_noisy_base_is_said_to_give_no_band(root, cli, repo):
    repo("METRICS: [loss]\nDETERMINISTIC: false")
    assert "one repeat of the base gives no noise band" in flat(cli("launch", "--against", "main").out)


def test_sides_with_the_same_files_run_nothing(root, cli, repo):
    repo()
    (root / "remark.txt").unlink()
    outcome = cli("run", "--against", "main")
    assert outcome.code == 0 and "Nothing was compared" in flat(outcome.out)
    assert result(root)["status"] == "skipped" and not (root.parent / "calls").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new", "is_shared"),
    [
        ("requirements/train.txt", "kernels==1", "kernels==2", True),
        ("docker/Dockerfile.ci", "FROM a:1", "FROM a:2", True),
        ("pyproject.toml", 'dependencies = ["kernels>=1"]', 'dependencies = ["kernels>=2"]', True),
        ("pyproject.toml", 'version = "1"', 'version = "2"', False),
        ("requirements.txt", "kernels==1", "kernels==1  # pinned", False),
        ("docs/requirements.txt", "sphinx==1", "sphinx==2", False),
        (
            "ci-gen.yaml",
            "clusters: {local: {type: local}}",
            "clusters: {local: {type: local, mounts: [/a]}}",
            True,
        ),
    ],
)
def test_a_change_to_what_both_sides_run_in_is_not_compared(root, cli, repo, name, old, new, is_shared):
    repo(files={name: old})
    write_files(root, {name: new})
    assert cli("launch", "--against", "main").code == 0
    assert result(root)["compared"] != is_shared


@pytest.mark.slow
@pytest.mark.parametrize(("write", "is_shared"), [("[[ -f $file ]] ||", True), ("", False)])
@pytest.mark.parametrize("folder", ["data", "$TOKENS"])
def test_a_cache_that_the_base_fills_for_both_is_noticed(root, cli, repo, tmp_path, folder, write, is_shared):
    (tmp_path / "tokens").mkdir()
    numbers = f'file={folder}/cached; {write} echo 100 > "$file"; K=$(cat "$file")'
    files = {".gitignore": "data", "data/raw": "", "numbers.sh": numbers}
    repo(f"METRICS: [loss]\nENV_VARS: {{TOKENS: {tmp_path}/tokens}}", files, config="linked_paths: [data]")
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 0 and result(root)["compared"] != is_shared
    assert ("may have used that as a cache" in flat(outcome.out)) == is_shared
