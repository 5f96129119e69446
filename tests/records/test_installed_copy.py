"""A job must not pass on an installed copy of the project's package that lacks the change."""

import json
import shutil

import pytest

from ci_gen.history.record import RecordedPipeline, sample_of
from ci_gen.results.result import parse_result
from tests.projects import flat
from tests.records.project import TRAINER, A
from tests.support import commit_all, git, write_files

PACKAGE = {"net/__init__.py": "", "net/model.py": "WIDTH = 1", "net/_version.py": "V = 'dev'"}


@pytest.fixture
def installed(project, cli):
    files = {f"src/{name}": text for name, text in PACKAGE.items()}
    write_files(project.root, files | {"pyproject.toml": "", "train.py": f"import net.model\n{TRAINER}"})
    write_files(project.site, PACKAGE | {"net/_version.py": "V = '1.0'"})
    assert (cli("run", A).code, cli("golden", "accept").code) == (1, 0)
    return project


@pytest.mark.slow
def test_an_edit_that_the_installed_copy_lacks_is_red(installed, cli):
    write_files(installed.root, {"src/net/model.py": "WIDTH = 2"})
    outcome = cli("run", A)
    assert outcome.code == 3 and "net/model.py is loaded from" in flat(outcome.out)

    installed.define("a", model_config="ENV_VARS: {PYTHONPATH: $PWD/src}")
    assert cli("run", A).code == 0
    installed.define("a", model_config="ENV_VARS: {CI_GEN_TEST_INSTALLED: 1}")
    assert cli("run", A).code == 0


@pytest.mark.slow
def test_another_package_of_the_same_name_is_left_alone(installed, cli):
    write_files(installed.root, {f"src/net/{name}.py": "X = 2" for name in ("model", "a", "b", "c")})
    assert cli("run", A).code == 0


@pytest.mark.slow
def test_a_file_that_only_has_version_in_its_name_is_compared(installed, cli):
    write_files(installed.site, {"net/conversion.py": "SCALE = 1"})
    write_files(installed.root, {"src/net/conversion.py": "SCALE = 2"})
    outcome = cli("run", A)
    assert outcome.code == 3 and "net/conversion.py is loaded from" in flat(outcome.out)


@pytest.mark.slow
def test_a_module_outside_a_package_is_compared_unless_it_is_a_stranger(installed, cli):
    write_files(installed.site, {"layers.py": "import math\nDEPTH = 2\nWIDTH = 1"})
    files = {"src/layers.py": "import math\nDEPTH = 2\nWIDTH = 2", "train.py": f"import layers\n{TRAINER}"}
    write_files(installed.root, files)
    outcome = cli("run", A)
    assert outcome.code == 3 and "layers.py is loaded from" in flat(outcome.out)

    write_files(installed.root, {"src/layers.py": "import math\nOTHER = 2\nTHINGS = 2"})
    assert cli("run", A).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "model_config"),
    [("env PYTHONPATH=. python train.py", ""), ("python train.py", "ENV_VARS: {CI_GEN_TEST_INSTALLED: 0}")],
)
def test_neither_a_new_pythonpath_nor_a_zero_turns_the_check_off(installed, cli, command, model_config):
    write_files(installed.root, {"src/net/model.py": "WIDTH = 2"})
    installed.define("a", command, model_config=model_config)
    assert cli("run", A).code == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "project_file",
    [{"pyproject.toml": '[project]\nname = "my-lm"\n'}, {"setup.py": "setup(name='My-LM', version='1')"}],
    ids=["pyproject.toml", "setup.py"],
)
def test_a_package_with_the_projects_name_is_compared_however_little_it_shares(installed, cli, project_file):
    write_files(installed.site, {"my_lm/__init__.py": "WIDTH = 1"})
    files = {"src/my_lm/__init__.py": "WIDTH = 2", "train.py": f"import my_lm\n{TRAINER}"}
    write_files(installed.root, files | project_file)
    assert cli("run", A).code == 3


@pytest.mark.slow
def test_such_a_crash_is_not_offered_a_search_and_cannot_make_the_job_flaky(installed, cli):
    write_files(installed.root, {"src/net/model.py": "WIDTH = 2"})
    assert "explain" not in cli("run", A).out
    result = parse_result((installed.root / "results/a.t.dev.cpu/result.json").read_text())
    assert result.inputs and result.had_other_code
    assert sample_of(result, RecordedPipeline("1")).inputs == ""


@pytest.mark.slow
@pytest.mark.parametrize(("file", "is_committed"), [("net/old.py", False), ("net/old/__init__.py", True)])
def test_a_deleted_module_that_is_still_installed_is_red(installed, cli, monkeypatch, file, is_committed):
    write_files(installed.site, {file: "X = 1"})
    write_files(installed.root, {f"src/{file}": "X = 1", "train.py": f"import net.old\n{TRAINER}"})
    with monkeypatch.context() as long_ago:
        long_ago.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
        commit_all(installed.root)
    (installed.root / "src" / file).unlink()
    if is_committed:
        commit_all(installed.root)
    outcome = cli("run", A)
    assert outcome.code == 3 and f"{file} is loaded from" in flat(outcome.out)


@pytest.mark.slow
def test_modules_that_a_build_generates_or_that_nothing_imports_are_no_difference(installed, cli):
    modules = ("always_built", "now_built", "unused")
    write_files(installed.site, {f"net/{name}.py": "X = 1" for name in modules})
    once_tracked = {"src/net/now_built.py": "X = 1", "src/net/unused.py": "X = 1"}
    write_files(installed.root, once_tracked)
    commit_all(installed.root)
    for name in once_tracked:
        (installed.root / name).unlink()
    trainer = f"import net.always_built, net.now_built\n{TRAINER}"
    write_files(installed.root, {"src/.gitignore": "now_built.py", "train.py": trainer})
    commit_all(installed.root)
    assert cli("run", A).code == 0


@pytest.mark.slow
def test_a_leftover_of_a_module_that_became_a_package_is_no_difference(installed, cli):
    write_files(installed.root, {"src/net/old.py": "X = 1", "train.py": f"import net.old\n{TRAINER}"})
    commit_all(installed.root)
    (installed.root / "src/net/old.py").unlink()
    write_files(installed.root, {"src/net/old/__init__.py": "X = 1"})
    write_files(installed.site, {"net/old.py": "X = 1", "net/old/__init__.py": "X = 1"})
    assert cli("run", A).code == 0


@pytest.mark.slow
def test_a_module_that_only_a_merged_branch_had_counts_as_deleted(installed, cli):
    write_files(installed.site, {"net/old.py": "X = 1"})
    commit_all(installed.root)
    git(installed.root, "checkout", "-q", "-b", "work")
    write_files(installed.root, {"src/net/old.py": "X = 1", "train.py": f"import net.old\n{TRAINER}"})
    commit_all(installed.root)
    (installed.root / "src/net/old.py").unlink()
    commit_all(installed.root)
    git(installed.root, "checkout", "-q", "main")
    git(installed.root, "merge", "-q", "--no-ff", "-m", "merge", "work")
    outcome = cli("run", A)
    assert outcome.code == 3 and "the project has deleted it" in flat(outcome.out)


@pytest.mark.slow
def test_githubs_shallow_checkout_shows_what_a_pull_request_deleted(installed, cli):
    write_files(installed.site, {"net/old.py": "X = 1"})
    write_files(installed.root, {"src/net/old.py": "X = 1", "train.py": f"import net.old\n{TRAINER}"})
    commit_all(installed.root)
    git(installed.root, "checkout", "-q", "-b", "work")
    (installed.root / "src/net/old.py").unlink()
    commit_all(installed.root)
    commit_all(installed.root)
    git(installed.root, "checkout", "-q", "main")
    git(installed.root, "merge", "-q", "--no-ff", "-m", "merge", "work")

    depth = json.loads(cli("generate", "--to", "github").out)["include"][0]["fetch_depth"]
    git(installed.root, "fetch", "-q", f"--depth={depth}", installed.root.as_uri(), "main")
    assert git(installed.root, "rev-parse", "--is-shallow-repository") == "true"
    assert cli("run", A).code == 3


def install_distribution(project, name, files):
    """Installs files as pip does, with the list of them in the distribution's RECORD."""
    record = "".join(f"{file},,\n" for file in sorted(files))
    write_files(project.site, files | {f"{name}-1.0.dist-info/RECORD": record})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "module", "is_committed"),
    [
        ("src/old/__init__.py", "old", False),
        ("old/__init__.py", "old", True),
        ("src/old/part.py", "old.part", True),
        ("old.py", "old", False),
    ],
)
def test_a_renamed_top_level_package_that_is_still_installed_is_red(
    installed, cli, file, module, is_committed
):
    install_distribution(installed, "My_LM", {file.removeprefix("src/"): "X = 1"})
    project_file = '[project]\nname = "my-lm"  # on the index\n'
    write_files(installed.root, {file: "X = 1", "pyproject.toml": project_file})
    write_files(installed.root, {"train.py": f"import {module}\n{TRAINER}"})
    base = commit_all(installed.root)
    assert cli("run", A).code == 0

    (installed.root / file).unlink()
    write_files(installed.root, {file.replace("old", "new"): "X = 1"})
    if is_committed:
        commit_all(installed.root)
    for outcome in (cli("run", A), cli("run", A, "--against", base)):
        assert outcome.code == 3 and "the project has deleted it" in flat(outcome.out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distribution", "new_file"),
    [
        pytest.param("other", "notes.txt", id="vendored code became a dependency"),
        pytest.param("my_lm", "src/old/__init__.py", id="moved to src"),
        pytest.param("my_lm", "python/old/__init__.py", id="moved to another folder"),
    ],
)
def test_a_package_that_has_only_moved_is_not_deleted(installed, cli, distribution, new_file):
    install_distribution(installed, distribution, {"old/__init__.py": "X = 1"})
    files = {"old/__init__.py": "X = 1", "train.py": f"import old\n{TRAINER}"}
    write_files(installed.root, files | {"pyproject.toml": '[project]\nname = "my-lm"\n'})
    commit_all(installed.root)
    shutil.rmtree(installed.root / "old")
    write_files(installed.root, {new_file: "X = 1"})
    assert cli("run", A).code == 0
