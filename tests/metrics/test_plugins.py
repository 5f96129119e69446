"""Formats from other packages, found through real entry points."""

import math
import sys
from pathlib import Path

import pytest

from ci_gen.base import plugins
from ci_gen.base.errors import InputError, Position
from ci_gen.metrics.follow import Follower
from ci_gen.metrics.formats import registry
from ci_gen.metrics.read import read_measurements, read_run
from tests.makers import LOSS, entry, write_json
from tests.metrics import samples
from tests.metrics.samples import JSONL, megatron_line, read, values_of, wanting
from tests.projects import make_project
from tests.support import write_files

FAIRSEQ = (Path(__file__).parents[2] / "examples/plugin/ci_gen_example_plugin/fairseq_log.py").read_text()
HEAD = "import json, sys\nfrom ci_gen.api.formats import *\n"
GREEDY = "FORMAT = Format(name='greedy', priority=999, recognises=lambda text: True, read={})"
TABLE = """
def read(cursor, collector):
    for position, line in cursor.data_lines():
        add_row(dict(pair.split("=") for pair in line.split()), collector, position)

FORMAT = Format(name="kv", recognises=lambda text: text.startswith("mode="), read=read,
                is_log=False, file_glob="*.kv", has_fields=True)
"""
WHOLE_JSON = """
def read(cursor, collector):
    try:
        pairs = json.loads(cursor.path.read_text())["pairs"]
    except ValueError:
        raise bad_input("it is not JSON", "Run it again.", Position(cursor.file))
    for step, value in pairs:
        collector.add("loss", step, value)

FORMAT = Format(name="pairs", read=read, is_log=False, is_incremental=False, file_glob="*.json")
"""
RECOGNISED = "FORMAT = Format(name='bad', recognises=lambda text: 'epoch' in text, read={})"
BROKEN = {
    "import": ("import no_such_module", "cannot be loaded: ModuleNotFoundError"),
    "exit on import": ("sys.exit(0)", "cannot be loaded: SystemExit"),
    "type": ("FORMAT = 3", "must be a Format"),
    "name": ("FORMAT = Format(name='other', read=print)", "its Format is named 'other'"),
    "glob": ("FORMAT = Format(name='bad', read=print, file_glob='/*')", "glob for file names"),
    "priority": ("FORMAT = Format(name='bad', read=print, priority='high')", "an int as its priority"),
    "detector": (
        "FORMAT = Format(name='bad', recognises=lambda text: 1 / 0, read=lambda *_: 1 / 0)",
        "ZeroDivisionError",
    ),
    "reader": (RECOGNISED.format("lambda *_: {}['x']"), "KeyError"),
    "exit in reader": (RECOGNISED.format("lambda *_: sys.exit(0)"), "SystemExit"),
    "text as value": (RECOGNISED.format("lambda _, into: into.add('loss', 1, 'nan')"), "must be a number"),
    "float as step": (RECOGNISED.format("lambda _, into: into.add('loss', 1.5, 2)"), "must be an int"),
}


def line(step, loss):
    return f"| epoch 001: {step:6} / 9 loss={loss}, num_updates={step}, gnorm=1.5\n"


LOG = "starting\n" + line(1, 2.5) + line(2, 2)
VALUES = {"loss": {1: 2.5, 2: 2}}


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Installs the package `plug-NAME`, with one format."""
    modules = []

    def forget_plugins():
        plugins._entry_points.cache_clear()
        registry._load_plugin_format.cache_clear()

    def run(name, code):
        site, module = tmp_path_factory.mktemp("site"), f"plug_{name}"
        files = {
            f"{module}.py": HEAD + code,
            f"{module}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: plug-{name}\nVersion: 1\n",
            f"{module}-1.dist-info/entry_points.txt": f"[ci_gen.formats]\n{name} = {module}:FORMAT\n",
        }
        write_files(site, files)
        monkeypatch.syspath_prepend(site)
        modules.append(module)
        forget_plugins()

    yield run
    forget_plugins()
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def fairseq(install):
    install("fairseq", FAIRSEQ)


def test_metrics_compare_and_calibrate_recognise_it(fairseq, cli, root):
    write_files(root, {"a.log": LOG, "b.log": LOG.replace("2.5", "3.5")})
    assert "from a.log (fairseq)" in cli("metrics", "a.log").out
    assert cli("golden", "calibrate", "a.log", "--metric", "loss", "--output-path", "golden.json").code == 0
    assert [cli("compare", "golden.json", log).code for log in ("a.log", "b.log")] == [0, 1]
    assert [cli("compare", "a.log", log, "--metric", "loss").code for log in ("a.log", "b.log")] == [0, 1]


@pytest.mark.parametrize("source", [dict(format="fairseq"), dict(path="*.log")])
def test_it_reads_the_logs_or_files_of_ranks(fairseq, tmp_path, source):
    write_files(tmp_path, {"0.log": LOG, "1.log": line(1, 3.5) + line(2, 3)})
    run = read_run(tmp_path, wanting("loss", **source), [tmp_path / "0.log", tmp_path / "1.log"])
    assert values_of(run) == {"loss": {1: 3, 2: 2.5}}


@pytest.mark.parametrize("source", [dict(format="fairseq"), dict(path="0.log")])
def test_it_is_followed_while_the_job_runs(fairseq, tmp_path, source):
    log = tmp_path / "0.log"
    follower = Follower(tmp_path, wanting("loss", **source), [log])
    log.write_text(LOG[:-5])
    assert values_of(follower.new()) == {"loss": {1: 2.5}}
    log.write_text(LOG + line(3, "inf"))
    assert values_of(follower.new()) == {"loss": {2: 2, 3: math.inf}}


@pytest.mark.slow
def test_a_job_is_judged_by_it_and_is_red_when_it_breaks(install, cli, root):
    install("bad", FAIRSEQ.replace('"fairseq"', '"bad"'))
    printing = "".join(f"echo '{text}'\n" for text in LOG.splitlines())
    config = "METRICS: [loss]\nMETRIC_SOURCE: {format: bad}\nSTEPS: {train: {COMMAND: bash print.sh}}"
    make_project(root, config, golden=False)
    write_files(root, {"print.sh": printing})
    assert cli("launch").code != 2
    assert cli("golden", "accept").code == 0
    assert cli("launch").code == 0

    sys.modules["plug_bad"]._LINE = None
    write_files(root, {"print.sh": printing + "true\n"})
    outcome = cli("launch")
    assert outcome.code != 0
    assert "plug-in 'bad'" in " ".join(outcome.text.split())


def test_its_files_are_read_only_where_the_format_is_named(install, tmp_path):
    install("kv", TABLE)
    write_files(tmp_path, {"out/deep/a.kv": "mode=train it=1 loss=2.5\nmode=val it=1 loss=9\n"})
    settings = dict(format="kv", step="it", where=(("mode", ("train",)),))
    for source in (wanting("loss", **settings), wanting("loss", path="out", **settings)):
        assert values_of(read_run(tmp_path, source)) == {"loss": {1: 2.5}}
    run = read_run(tmp_path, wanting("loss"))
    assert not run
    assert "add 'METRIC_SOURCE: {path: out/deep/a.kv}'" in run.hints[0]


def test_a_missing_metric_suggests_it(fairseq, tmp_path):
    write_files(tmp_path, {"0.log": LOG})
    run = read_run(tmp_path, wanting("loss"), [tmp_path / "0.log"])
    assert "add 'METRIC_SOURCE: {format: fairseq}'" in run.hints[0]


def test_named_it_reads_json_of_its_own_but_not_a_golden(install, tmp_path):
    install("pairs", WHOLE_JSON)
    golden = write_json(tmp_path / "golden", {"loss": entry([7])})
    assert read(golden, format="pairs") == {"loss": {1: 7}}

    path, follower = tmp_path / "a.json", Follower(tmp_path, wanting(format="pairs"))
    path.write_text('{"pairs": [[1, 2.5')
    assert not follower.new()
    with pytest.raises(InputError, match=r"a\.json: it is not JSON"):
        read(path, format="pairs")
    path.write_text('{"pairs": [[1, 2.5], [2, 2]]}')
    assert values_of(follower.new()) == read(path, format="pairs") == VALUES


def test_among_plugins_the_highest_priority_wins(install, saved):
    for name, priority in (("a", 1), ("b", 2), ("c", 0)):
        read_code = f"lambda _, into: into.add('{name}', 1, 1)"
        settings = f"name='{name}', is_log=False, priority={priority}, recognises=bool"
        install(name, f"FORMAT = Format({settings}, read={read_code})")
    assert read(saved("anything\n")) == {"b": {1: 1}}


@pytest.mark.parametrize(
    "content",
    [JSONL, samples.CSV, samples.NCCL, megatron_line(1), samples.events([(1, 2)]), '{"a": [1]}', ""],
)
def test_a_built_in_format_is_read_without_loading_any_plugin(install, saved, content):
    before = read_measurements(saved(content))
    install("greedy", GREEDY.format("lambda _, into: into.add('lm loss', 1, 99)"))
    assert read_measurements(saved(content)) == before
    assert "plug_greedy" not in sys.modules


def test_it_cannot_replace_a_built_in_format(install, saved):
    install("jsonl", "FORMAT = Format(name='jsonl', recognises=bool, read=lambda *_: 1 / 0)")
    assert read(saved(JSONL), format="jsonl") == {LOSS: {1: 10.8, 2: 10.5}}
    assert "plug_jsonl" not in sys.modules


def test_one_that_fails_on_the_start_of_a_built_in_log_does_not_end_the_following(install, tmp_path):
    install("greedy", GREEDY.format("lambda *_: 1 / 0"))
    follower, log = Follower(tmp_path, wanting(LOSS, path="0.log")), tmp_path / "0.log"
    log.write_text("starting\n")
    assert not follower.new()
    log.write_text("starting\n" + megatron_line(1, "5"))
    assert values_of(follower.new()) == {LOSS: {1: 5}}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_one_is_named_where_it_is_needed_and_stops_nothing_else(install, cli, root, fault):
    code, cause = BROKEN[fault]
    install("bad", code)
    write_files(root, {"a.log": LOG, "out/metrics.jsonl": JSONL, "out/notes.txt": "hello\n"})
    golden = write_json("golden.json", {"loss": entry([2.5, 2])})

    for command in (("metrics", "a.log"), ("compare", golden, "a.log")):
        outcome = cli(*command)
        assert outcome.code == 2
        assert "the plug-in 'bad' of the package plug-bad" in outcome.err
        assert cause in outcome.err
    for source in (wanting("loss", format="bad"), wanting("loss", path="a.log")):
        assert not Follower(root, source, [root / "a.log"]).new()
        with pytest.raises(plugins.PluginError, match="the plug-in 'bad'"):
            read_run(root, source, [root / "a.log"])
    assert "the plug-in 'bad'" in " ".join(read_run(root / "none", wanting("loss"), [root / "a.log"]).hints)

    assert cli("compare", "out/metrics.jsonl", "out").code == 0
    assert values_of(read_run(root, wanting(LOSS, path="out/*"))) == {LOSS: {1: 10.8, 2: 10.5}}


def test_a_broken_one_beside_a_working_one_is_a_warning(fairseq, install, saved):
    install("bad", "import no_such_module")
    run = read_measurements(saved(LOG), wanting("loss"))
    assert values_of(run) == VALUES
    assert "the plug-in 'bad'" in run.warnings[0]


def test_a_detector_that_fails_on_one_rank_does_not_hide_that_rank(install, tmp_path):
    install("fairseq", FAIRSEQ.replace("    return bool(", "    assert 'nan' not in text\n    return bool("))
    write_files(tmp_path, {"0.log": LOG, "1.log": line(1, "nan")})
    with pytest.raises(plugins.PluginError, match="failed to detect its format: AssertionError"):
        read_run(tmp_path, wanting("loss", path="*.log"))


def test_an_unknown_format_is_an_error_that_knows_the_plugins(fairseq, saved):
    with pytest.raises(InputError, match=r"unknown format 'fairsq'.*\n.*Did you mean 'fairseq'"):
        read(saved(LOG), format="fairsq")
    with pytest.raises(InputError, match="Installed plug-ins: fairseq"):
        read(saved("hello\n"))


def test_a_setting_is_checked_without_importing_the_plugin_unless_it_names_fields(fairseq, install):
    install("kv", TABLE)
    position = Position("model_config.yaml", 3)
    registry.check_format_setting("fairseq", (), position)
    assert "plug_fairseq" not in sys.modules
    registry.check_format_setting("kv", ("mode",), position)
    with pytest.raises(InputError, match="yaml:3: the format 'fairseq' has no field 'mode'"):
        registry.check_format_setting("fairseq", ("mode",), position)
    with pytest.raises(InputError, match="yaml:3: unknown format 'pattern'"):
        registry.check_format_setting("pattern", (), position)


def test_a_model_config_can_name_its_fields_and_lint_finds_a_misspelt_format(install, cli, root):
    install("kv", TABLE)
    make_project(root, "METRIC_SOURCE: {format: kv, step: it}")
    assert cli("show", "*").code == 0
    make_project(root, "METRIC_SOURCE: {format: megatorn}")
    outcome = cli("lint")
    assert outcome.code != 0
    assert "Did you mean 'megatron'" in outcome.text


@pytest.mark.parametrize(
    "content", [b"[console_scripts]\nbare\n", b"[console_scripts]\n# caf\xe9\na = b:c\n"]
)
def test_another_packages_malformed_entry_points_do_not_hide_a_plug_in(
    fairseq, tmp_path, monkeypatch, content
):
    write_files(tmp_path / "other/other-1.0.dist-info", {"METADATA": "Name: other\nVersion: 1.0\n"})
    (tmp_path / "other/other-1.0.dist-info/entry_points.txt").write_bytes(content)
    monkeypatch.syspath_prepend(tmp_path / "other")
    plugins._entry_points.cache_clear()
    assert plugins.plugin_names("ci_gen.formats") == ["fairseq"]


def test_a_plug_in_whose_own_entry_points_are_malformed_is_named(fairseq, tmp_path, monkeypatch):
    entry_points = "[ci_gen.formats]\n# one format\nkv plug_kv:FORMAT\n\n[console_scripts]\ntool = a:b\n"
    metadata = {"METADATA": "Name: plug-kv\nVersion: 1.0\n", "entry_points.txt": entry_points}
    write_files(tmp_path / "other/plug_kv-1.0.dist-info", metadata)
    monkeypatch.syspath_prepend(tmp_path / "other")
    plugins._entry_points.cache_clear()
    assert plugins.plugin_names("ci_gen.formats") == ["fairseq", "kv"]
    with pytest.raises(InputError, match="'kv' of the package plug-kv cannot be loaded: each line of its"):
        registry.format_named("kv")
    assert registry.format_named("fairseq").name == "fairseq"
