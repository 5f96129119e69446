"""--against: each side runs in a copy of its own code, which goes when the job has ended."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters.harness import until
from tests.launch.against.trainer import PYTHON_TRAINER, TRAINER, turns
from tests.projects import flat, make_project
from tests.support import CI_GEN, commit_all, git, write_files

PODS = "clusters: {k: {type: kubernetes}}\nplatforms: {dgx_h100: {cluster: k}}"
IN_IMAGE = "clusters: {local: {type: local, container: podman, mounts: [%s]}}"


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
