"""--against: the branch and its base take turns in one job, each with its own code."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters.harness import until
from tests.projects import CASE, JOB, flat, make_project, result
from tests.support import CI_GEN, commit_all, git, write_files

TRAINER = """
. ./numbers.sh
echo "$CI_GEN_SIDE $REPEAT $K" >> "$CALLS"
for s in {1..20}; do
  echo "{\\"step\\": $s, \\"loss\\": $((K * 1000 / s + ${NOISE:-0})), \\"step_time\\": $((${T:-100} + REPEAT))}"
done > "$OUTPUT_PATH/metrics.jsonl"
"""
PYTHON_TRAINER = """
import json, os, mylib
with open(os.environ["OUTPUT_PATH"] + "/metrics.jsonl", "w") as file:
    for step in range(1, 6):
        print(json.dumps({"step": step, "loss": mylib.K / step}), file=file)
"""


@pytest.fixture
def repo(root, tmp_path, monkeypatch):
    """Commits a project with no golden to main, and leaves a branch checked out."""
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))

    def make(model_config="METRICS: [loss]", files=None, **settings):
        make_project(root, model_config, golden=False, **settings)
        write_files(root, {"train.sh": TRAINER, "numbers.sh": "K=100", **(files or {})})
        commit = commit_all(root)
        git(root, "checkout", "-q", "-b", "work")
        write_files(root, {"remark.txt": "so that the sides differ"})
        return commit

    return make


def turns(root):
    return (root.parent / "calls").read_text().splitlines()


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


@pytest.mark.slow
def test_what_each_side_builds_stays_with_it(root, cli, repo):
    steps = "METRICS: [loss]\nSTEPS: {build: {ROLE: setup, COMMAND: cp source.txt numbers.sh}, train: {}}"
    repo(steps, {"source.txt": "K=100", ".gitignore": "numbers.sh"}, row="n_repeat: 2")
    write_files(root, {"source.txt": "K=101", "numbers.sh": "mine"})
    assert cli("launch", "--against", "main").code == 1
    assert turns(root) == ["base 1 100", "head 1 101", "base 2 100", "head 2 101"]
    assert (root / "numbers.sh").read_text() == "mine"


@pytest.mark.slow
def test_ignored_files_are_there_only_if_they_are_linked(root, cli, repo):
    repo(files={".gitignore": "data/", "data/k": "100", "numbers.sh": "K=$(cat data/k) || exit"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 3 and "linked_paths" in outcome.out
    write_files(root, {"ci-gen.yaml": "linked_paths: [data]"})
    assert cli("launch", "--against", "main").code == 0
    write_files(root, {"ci-gen.yaml": "linked_paths: [train.sh]"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 2 and "ci-gen.yaml:1: linked_paths has 'train.sh'" in outcome.err
    assert (root / "data/k").exists()


@pytest.mark.slow
def test_submodules_come_along(root, cli, repo, tmp_path):
    library = tmp_path / "library"
    write_files(library, {"k.sh": "K=100"})
    commit_all(library)
    git(root, "init", "-q", "-b", "main")
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    repo(files={"numbers.sh": ". lib/k.sh"})
    write_files(root, {"lib/k.sh": "K=101"})
    commit_all(root / "lib")
    assert cli("launch", "--against", "main").code == 1
    git(root, "rm", "-qf", "lib")
    write_files(root, {"numbers.sh": "K=102"})
    assert cli("launch", "--against", "main").code == 1
    assert turns(root) == ["base 1 100", "head 1 101", "base 1 100", "head 1 102"]


@pytest.mark.slow
def test_a_project_in_a_subfolder_gets_the_whole_repository(root, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    make_project(root / "ci", "METRICS: [loss]", golden=False)
    write_files(root, {"ci/train.sh": TRAINER, "ci/numbers.sh": ". ../k.sh", "k.sh": "K=100"})
    commit_all(root)
    write_files(root, {"k.sh": "K=101"})
    monkeypatch.chdir(root / "ci")
    assert cli("launch", "--against", "main").code == 1
    assert turns(root) == ["base 1 100", "head 1 101"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["variable", "written out", "workdir", "from home", "linked variable"])
def test_paths_into_the_working_tree_follow_the_commit(root, cli, repo, monkeypatch, tmp_path, how):
    monkeypatch.setenv("CI_PROJECT_DIR", str(root))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link").symlink_to(root)
    monkeypatch.setenv("LINKED", str(tmp_path / "link"))
    folders = {"written out": root, "from home": f"$HOME/{root.name}", "linked variable": "$LINKED"}
    folder = folders.get(how, "$CI_PROJECT_DIR")
    config = f"clusters: {{local: {{type: local, workdir: {tmp_path}/work}}}}" if how == "workdir" else ""
    repo(spec=f'command: cd "{folder}" && bash "{folder}/train.sh"', config=config)
    write_files(root, {"numbers.sh": "K=101"})
    assert cli("launch", "--against", "main").code == 1
    assert turns(root) == ["base 1 100", "head 1 101"]


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {path!r}) if name == "mylib" else None
sys.meta_path.insert({place}, Finder)
"""


@pytest.mark.parametrize(
    ("install", "code"), [("path", 1), ("finder", 1), ("copy", 1), ("finder that goes first", 3)]
)
@pytest.mark.real
def test_an_installed_package_does_not_give_both_sides_the_same_code(
    root, cli, repo, tmp_path, monkeypatch, install, code
):
    """As pip's back ends make editable installs: by a .pth file with a path, or with an import hook."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    source = Path("src" if install == "copy" else "python", "mylib/__init__.py")
    hook = FINDER.format(path=str(root / source), place=0 if "first" in install else 9)
    installs = {"path": {"mylib.pth": f"{root}/python"}, "copy": {"mylib/__init__.py": "K = 2"}}
    write_files(packages, installs.get(install, {"mylib.pth": "import hook", "hook.py": hook}))
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
    files = {"scripts/train.py": PYTHON_TRAINER, "pyproject.toml": "", source: "K = 1"}
    repo("METRICS: [loss]\nENV_VARS: {PYTHONPATH: /nowhere}", files, spec="command: python scripts/train.py")
    write_files(root, {source: "K = 2"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == code
    assert ("Python loaded mylib from" if code == 3 else "differs") in flat(outcome.out)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["PYTHONPATH=. python scripts/train.py", "bash wrapper.sh"])
def test_setting_pythons_path_anew_does_not_bring_back_an_installed_package(
    root, cli, repo, tmp_path, monkeypatch, command
):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    write_files(next(tmp_path.glob("venv/lib/*/site-packages")), {"mylib.pth": f"{root}/python"})
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"), prepend=":")
    wrapper = "set -u; export PYTHONPATH=~/other; python scripts/train.py"
    files = {"scripts/train.py": PYTHON_TRAINER, "python/mylib.py": "K = 1", "wrapper.sh": wrapper}
    repo(files=files, spec=f"command: {command}")
    write_files(root, {"python/mylib.py": "K = 22"})
    outcome = cli("launch", "--against", "main")
    assert outcome.code == 1 and "differs" in flat(outcome.out)


@pytest.mark.parametrize("folder", ["", "$TOOLS/"])
def test_a_link_from_outside_to_the_working_trees_code_is_refused(root, cli, repo, monkeypatch, folder):
    repo(spec=f"command: {folder}mytrain")
    (root / "train.sh").chmod(0o755)
    (root.parent / "mytrain").symlink_to(root / "train.sh")
    monkeypatch.setenv("TOOLS", str(root.parent))
    monkeypatch.setenv("PATH", str(root.parent), prepend=":")
    outcome = cli("launch", "--against", "main", "--dry-run")
    assert outcome.code == 2 and "mytrain, which is a link to the working tree's code" in flat(outcome.err)


PODS = "clusters: {k: {type: kubernetes}}\nplatforms: {dgx_h100: {cluster: k}}"
IN_IMAGE = "clusters: {local: {type: local, container: podman, mounts: [%s]}}"


@pytest.mark.parametrize(
    ("spec", "config", "words"),
    [
        ("command: bash /opt/code/train.sh", "", "takes its code from /opt/code/train.sh"),
        ("command: cd /opt/code && ./run\nimage: x", IN_IMAGE % "", "takes its code from /opt/code,"),
        ("command: ./run\nimage: x", IN_IMAGE % "train.sh:/t.sh", "is one file of the code"),
        ("command: bash train.sh\nimage: x", PODS, "runs the code in the image"),
    ],
)
def test_code_that_cannot_follow_the_commit_is_refused(cli, repo, spec, config, words):
    repo(spec=spec, config=config)
    outcome = cli("launch", "--against", "main", "--dry-run")
    assert outcome.code == 2 and words in outcome.err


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
def test_a_link_to_the_working_tree_follows_and_a_script_that_names_it_is_named(root, cli, repo):
    repo(files={"k.sh": "K=100", "tool.sh": f'bash "{root}/k.sh"'})
    (root / "numbers.sh").unlink()
    (root / "numbers.sh").symlink_to(root / "k.sh")
    commit_all(root)
    write_files(root, {"k.sh": "K=101"})
    outcome = cli("launch", "--against", "HEAD")
    assert outcome.code == 1 and "the working tree's own path is written in tool.sh" in flat(outcome.out)


@pytest.mark.parametrize("is_activated", [False, True])
@pytest.mark.real
def test_an_editable_install_in_an_environment_that_is_not_on_the_path(
    root, cli, repo, tmp_path, is_activated
):
    venv = tmp_path / "venv" if is_activated else root / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write_files(next(venv.glob("lib/*/site-packages")), {"mylib.pth": f"{root}/python"})
    repo(
        "METRICS: [loss]" + f"\nBEFORE_SCRIPT: . {venv}/bin/activate" * is_activated,
        {"scripts/train.py": PYTHON_TRAINER, "python/mylib/__init__.py": "K = 1", ".gitignore": ".venv"},
        spec=f"command: {'' if is_activated else '.venv/bin/'}python scripts/train.py",
        config="linked_paths: [.venv]",
    )
    write_files(root, {"python/mylib/__init__.py": "K = 2"})
    assert cli("launch", "--against", "main").code == 1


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "variable", ["TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"]
)
def test_the_sides_share_no_compilers_cache(root, cli, repo, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "cache"))
    numbers = f'mkdir -p "${variable}"; cp -n kernel.sh "${variable}"; . "${variable}/kernel.sh"'
    repo(files={"numbers.sh": numbers, "kernel.sh": "K=100"})
    write_files(root, {"kernel.sh": "K=101"})
    assert cli("launch", "--against", "main").code == 1


@pytest.mark.slow
def test_the_jobs_of_one_command_copy_and_build_each_side_once(root, cli, repo):
    build = '[[ -e built ]] || { echo "build $CI_GEN_SIDE" >> "$CALLS"; sleep 0.3; touch built; }'
    steps = "METRICS: [loss]\nSTEPS: {build: {ROLE: setup, COMMAND: bash build.sh}, train: {}}"
    numbers = 'K=100; echo "file $CI_GEN_SIDE $(stat -c %i train.sh)" >> "$CALLS"'
    repo(steps, {"build.sh": build, "numbers.sh": numbers}, row="seed: [1, 2, 3]")
    assert cli("run", "--against", "main", "--parallel", "3").code == 0
    assert sorted(line for line in turns(root) if line.startswith("build")) == ["build base", "build head"]
    assert len({line for line in turns(root) if line.startswith("file")}) == 2


@pytest.mark.slow
def test_git_answers_in_a_copy_that_cannot_reach_the_repository(root, cli, repo):
    asks = 'rm .git/objects/info/alternates; git describe --dirty >> "$CALLS" && git diff > /dev/null || exit'
    repo(files={"numbers.sh": f"K=100; {asks}"})
    git(root, "tag", "-am", "first", "v1")
    head = commit_all(root)
    write_files(root, {"remark.txt": "edited"})
    assert cli("launch", "--against", "main").code == 0
    assert turns(root)[::2] == ["v1", f"v1-1-g{head[:7]}-dirty"]


def start_against(root, tmp_path):
    launcher = subprocess.Popen([CI_GEN, "run", "--against", "main"], stdout=subprocess.DEVNULL)
    until((tmp_path / "began").exists)
    return launcher


@pytest.mark.slow
@pytest.mark.parametrize("slow_file", ["data.bin", "data.json"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_that_ends_during_a_checkout_leaves_no_copy(root, cli, repo, tmp_path, slow_file, ending):
    repo(files={slow_file: "1", ".gitattributes": f"{slow_file} filter=slow"})
    wait = f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.1; done; exit 1"
    git(root, "config", "filter.slow.smudge", wait)
    git(root, "config", "filter.slow.clean", "cat")
    git(root, "config", "filter.slow.required", "true")
    launcher = start_against(root, tmp_path)
    try:
        launcher.send_signal(ending)
        assert launcher.wait(60) == (143 if ending == signal.SIGTERM else -9)
    finally:
        (tmp_path / "go").touch()
    if ending == signal.SIGKILL:
        assert cli("cancel").code == 0
    assert not list(root.glob("results/.code/**/train.sh"))


@pytest.mark.slow
@pytest.mark.parametrize("then", [["cancel"], ["run", "--against", "main"]])
def test_a_killed_launchers_copies_stay_for_its_job_and_go_with_it(root, cli, repo, tmp_path, then):
    repo(
        files={
            "numbers.sh": f"K=100; touch {tmp_path}/began; until [[ -e {tmp_path}/go ]]; do sleep 0.1; done"
        }
    )
    launcher = start_against(root, tmp_path)
    launcher.kill()
    launcher.wait()
    assert list(root.glob("results/.code/**/train.sh"))
    (tmp_path / "go").touch()
    outcome = cli(*then)
    assert outcome.code == 0 and not (root / "results/.code").exists()
    if then != ["cancel"]:
        assert turns(root) == ["base 1 100", "head 1 100"]
