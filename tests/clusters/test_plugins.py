"""Another package adds a scheduler through an entry point, and a broken one harms only its own jobs."""

import subprocess
import sys
from dataclasses import dataclass, field

import pytest

import ci_gen.api.clusters
from ci_gen.api.clusters import Cluster, Seconds
from ci_gen.submit.cancel import SubmissionSearch
from tests.clusters.harness import is_running
from tests.projects import flat, make_project

BROKEN_TYPES = {
    "__import__('no_such_module')": "cannot be loaded: ModuleNotFoundError",
    "exit(3)": "cannot be loaded: SystemExit",
    "Toy": "must be a ClusterType",
    "ClusterType(Toy)": "'backend' must be text of the form module:Class",
    "toy_type(schema={'niceness': {'type': 'int'}})": "its schema is not valid",
    "toy_type(defaults={'poll_interval': 'soon'})": "among its defaults, 'soon' is not a duration",
    "toy_type('Missing')": "cannot load its back end",
    "toy_type('ToySettings')": "no subclass of Backend",
    "toy_type('Incomplete')": "lacks the methods cancel, find, poll, render, submit",
    "toy_type('OldConstructor')": "failed in creating OldConstructor with an unexpected TypeError",
    "toy_type('SubmitReturnsNothing')": "returned an invalid NoneType from submit()",
}


def toy_project(root, settings="niceness: 3", cluster_type="toy", **options):
    config = f"platforms: {{dgx_h100: {{cluster: t}}}}\nclusters: {{t: {{type: {cluster_type}, {settings}}}}}"
    make_project(root, config=config, **options)


def test_it_generates_lints_passes_and_fails(install_plugin, root, cli, monkeypatch):
    install_plugin()
    toy_project(root, "niceness: 3, retries: 0, check_hardware: false")
    assert "--cluster t" in cli("generate").out and cli("lint").code == 0
    assert "nice -n3" in cli("launch", "--dry-run").out
    assert cli("launch").code == 0
    monkeypatch.setenv("SHIFT", "1")
    assert cli("run").code == 1


@pytest.mark.parametrize(
    ("project", "message"),
    [
        ({"settings": "nicenes: 3"}, "Did you mean 'niceness'"),
        ({"settings": "niceness: x"}, "whole number"),
        ({"settings": "host: login"}, "unknown key 'host'"),
        ({"cluster_type": "toyy"}, "Did you mean 'toy'"),
        ({"cluster_type": "[toy]"}, "'type' cannot be a list"),
        ({"model_config": "CLUSTER_OPTIONS: {niceness: x}"}, "whole number"),
    ],
)
def test_its_settings_are_checked(install_plugin, root, cli, project, message):
    install_plugin()
    toy_project(root, **project)
    assert message in cli("launch", "--dry-run").text


@pytest.mark.parametrize(("expression", "message"), BROKEN_TYPES.items())
def test_a_broken_plugin_is_named_and_stops_only_what_needs_it(
    install_plugin, root, cli, expression, message
):
    install_plugin(expression)
    toy_project(root)
    assert [cli("list").code, cli("generate").code] == [0, 0]
    launch = cli("launch")
    assert launch.code == 2
    assert "the plug-in 'toy' of the package toy-package" in flat(launch.text)
    assert message in flat(launch.text)


def test_jobs_run_elsewhere_while_a_plugin_is_broken(install_plugin, root, cli, tmp_path):
    install_plugin("1 / 0")
    toy_project(root, f"niceness: 3, workdir: {tmp_path}/work")
    assert cli("run", "--cluster", "local").code == 0
    assert "ZeroDivisionError" in flat(cli("doctor", "t").text)


def test_a_broken_plugin_does_not_end_the_search_for_jobs_to_cancel(install_plugin, root):
    install_plugin("1 / 0")
    search = SubmissionSearch(root / "results")
    search.in_workdir(Cluster("t", "toy", {"workdir": "work"}), root, "local", {}, str)
    assert ["ZeroDivisionError" in str(error) for error in search.errors] == [True]


def test_an_exception_in_a_back_end_names_the_line_and_leaves_no_job(install_plugin, root, cli):
    install_plugin("toy_type('PollRaises')")
    toy_project(root, "check_hardware: false", spec="command: sleep 600")
    launch = cli("launch")
    assert launch.code == 2
    assert "failed in poll() with an unexpected KeyError at" in flat(launch.text)
    assert "toy_scheduler.py:" in launch.text and "made-up-token" not in launch.text
    (pid_file,) = root.glob("results/*/attempt-1/pid")
    assert not is_running(pid_file.read_text())


def test_a_plugin_that_no_cluster_uses_is_not_imported(install_plugin, root, cli):
    install_plugin()
    make_project(root, config="clusters: {big: {type: slurm}}")
    assert cli("list").code == 0
    assert "toy_plugin" not in sys.modules


def test_settings_are_converted_although_the_annotations_are_not_postponed():
    @dataclass
    class Settings:
        exclusive: bool = True
        slots: int | None = None
        share: float = 1.0
        grace: Seconds = 0
        ports: tuple[int, ...] = ()
        queues: list[str] = field(default_factory=list)
        unset: str = "default"

    given = {"exclusive": "false", "slots": "4", "share": "0.5", "grace": "2m", "ports": ["1"], "queues": "a"}
    assert Cluster("c", "slurm", given).typed(Settings) == Settings(False, 4, 0.5, 120, (1,), ["a"])


def test_the_api_lists_all_that_it_exports_and_needs_no_pytest():
    assert {name for name in vars(ci_gen.api.clusters) if name[0] != "_"} == set(ci_gen.api.clusters.__all__)
    check = "import sys, ci_gen.api.clusters; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
