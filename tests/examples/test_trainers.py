"""Real trainers, with scripts that know nothing of ci-gen. They train tiny random models on a CPU."""

import importlib.util
import re
import shutil
import subprocess

import pytest
import yaml

from tests.manual import DOCS, shell_lines
from tests.projects import result
from tests.support import REPO, unavailable, write_files

ONCE = ("--n-repeat", "1")


def require(*modules):
    for module in modules:
        if not importlib.util.find_spec(module):
            unavailable(f"{module} is not installed; .ci/run installs it")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def write_section(root, heading):
    """The files that a section of the manual shows."""
    section = (
        (REPO / "docs/guides/trainers.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    )
    files = {name: text for text, name in re.findall(r"```yaml\n(# (\S+)\n.*?)```", section, re.DOTALL)}
    assert files
    write_files(root, files)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


LOSES_OPTIMIZER = {
    "hf": ("trainer.train(", "trainer._load_optimizer_and_scheduler = lambda path: trainer.lr_scheduler.load_state_dict(torch.load(path + '/scheduler.pt')) or trainer.optimizer.param_groups[0].update(lr=trainer.lr_scheduler.get_last_lr()[0]) or trainer.optimizer.param_groups[1].update(lr=trainer.lr_scheduler.get_last_lr()[1])\ntrainer.train("),
    "lightning": ("    def configure_", "    def on_load_checkpoint(self, saved):\n        saved['optimizer_states'][0]['state'] = {}\n\n    def configure_"),
}  # fmt: skip


STARTS = {
    "hf": ("Hugging Face", ("transformers", "accelerate")),
    "lightning": ("Lightning", ("lightning", "jsonargparse")),
}


def follow_the_guide(root, cli, trainer):
    """Sets up the trainer's two tests as the guide says, and accepts their values."""
    heading, modules = STARTS[trainer]
    require(*modules)
    init, run, accept = shell_lines(DOCS / "guides/trainers.md")
    init[init.index("hf")] = trainer
    assert cli(*init).code == 0
    (root / f"test_cases/{trainer}/train.py").rename(root / "train.py")
    write_section(root, heading)
    regular, resume = f"{trainer}.tiny.dev.local", f"{trainer}.tiny_resume.dev.local"

    assert cli(*run).code == 1
    assert (result(root, regular)["cause"], result(root, resume)["status"]) == ("missing_golden", "passed")
    assert result(root, resume)["verdicts"][0]["metrics"][0]["compared"] == 10
    assert cli(*accept).code == 0 and cli("lint").out == "No problems found.\n"
    assert not list(root.glob("results/**/*.ckpt")) and not list(root.glob("results/**/checkpoint-*"))


@pytest.mark.real
def test_the_guides_start_for_hugging_face_resumes_and_can_be_accepted(root, cli):
    follow_the_guide(root, cli, "hf")
    assert list(root.glob("test_cases/hf/tiny/golden_values_*.json"))


@pytest.mark.real
@pytest.mark.exhaustive
@pytest.mark.parametrize("trainer", STARTS)
def test_a_start_is_green_and_catches_a_wrong_decay_and_a_lost_optimizer(root, cli, trainer):
    follow_the_guide(root, cli, trainer)
    regular, resume = f"{trainer}.tiny.dev.local", f"{trainer}.tiny_resume.dev.local"

    edit(root / "train.py", *LOSES_OPTIMIZER[trainer])
    assert cli("run", *ONCE).code == 1
    assert result(root, regular)["status"] == "passed"
    assert re.search("loss differs from the uninterrupted run at step 1[12]", result(root, resume)["reason"])

    edit(root / f"test_cases/{trainer}/tiny/model_config.yaml", "weight_decay: 0.1", "weight_decay: 0.01")
    assert cli("launch", "--test-case", "tiny", *ONCE).code == 1
    assert "loss differs from the golden" in result(root, regular)["reason"]


@pytest.mark.real
@pytest.mark.exhaustive
def test_megatrons_start_gives_its_arguments_and_resumes(root, cli):
    """The NumPy example stands in for pretrain_gpt.py, which needs a GPU."""
    cli("init", "--trainer", "megatron")
    write_section(root, "Megatron-LM")
    script = cli("launch", "--test-case", "tiny", "--dry-run").out
    assert "torchrun pretrain_gpt.py" in script and "--tensor-model-parallel-size 2" in script
    shutil.copytree(REPO / "examples/tinylm", root / "tinylm")
    edit(root / "tinylm/train.py", "parse_args()", "parse_known_args()[0]")
    edit(root / "recipes/megatron.yaml", "torchrun pretrain_gpt.py", "python tinylm/train.py")
    assert cli("run", *ONCE).code == 1
    assert result(root, "megatron.tiny_resume.dev.local")["status"] == "passed"
    assert (cli("golden", "accept").code, cli("launch", "--test-case", "tiny", *ONCE).code) == (0, 0)


@pytest.mark.parametrize("trainer", ["hf", "lightning", "megatron"])
def test_a_start_fits_into_a_project_that_has_folders_and_platforms_of_its_own(root, cli, trainer):
    config = "recipes: ci/r\ntest_cases: ci/my cases\ntemplates: ci/t\nplatforms: {box: {cluster: local}}"
    write_files(root, {"ci-gen.yaml": config})
    assert cli("init", "--trainer", trainer).code == 0
    assert {job["id"] for job in cli("list", "--format", "json").json} == {
        f"{trainer}/{name}/dev/box" for name in ("tiny", "tiny_resume")
    }
    outcome = cli("run", "--dry-run")
    assert outcome.code == 0 and "warning" not in outcome.err
    assert "wrote" not in cli("init", "--trainer", trainer).out


def test_hugging_faces_start_says_where_it_looked_for_the_log(root, cli, monkeypatch):
    cli("init", "--trainer", "hf")
    script = yaml.safe_load((root / "templates/hf.yaml").read_text())["AFTER_SCRIPT"]
    monkeypatch.setenv("CHECKPOINT_SAVE_PATH", str(root))
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", script], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1 and "no $CHECKPOINT_SAVE_PATH/checkpoint-*/" in done.stdout
    assert "keep --output_dir $CHECKPOINT_SAVE_PATH" in done.stdout


def test_lightnings_start_and_its_manual_say_what_accumulation_takes(root, cli):
    cli("init", "--trainer", "lightning")
    for path in (root / "templates/lightning.yaml", REPO / "docs/guides/trainers.md"):
        assert re.search("accumulate_grad_batches.* N times .?RESUME_STEP", path.read_text())


def test_lightnings_resume_test_warns_that_accumulation_needs_a_longer_epoch(root, cli):
    cli("init", "--trainer", "lightning")
    config = "extends: lightning\nTEST_TYPE: ckpt-resume\nMODEL_ARGS: {--trainer.accumulate_grad_batches: 4}"
    write_files(root, {"test_cases/lightning/tiny_resume/model_config.yaml": config})
    assert "Set --trainer.limit_train_batches to 40." in " ".join(cli("run", "--dry-run").err.split())


HYDRA = """
import csv, hydra

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    with open(config.out_dir + "/metrics.csv", "w") as file:
        csv.writer(file).writerows([("step", "loss"), *((n, config.model.width / n) for n in range(1, 21))])

main()
"""


@pytest.mark.real
def test_hydra_takes_the_paths_of_a_row_with_a_further_axis(root, cli):
    require("hydra")
    write_files(root, {"train.py": HYDRA, "config.yaml": "{out_dir: ., model: {width: 1}}"})
    write_section(root, "Hydra")
    assert [cli(*words).code for words in (["run"], ["golden", "accept"], ["run"])] == [1, 0, 0]
    assert len(list(root.glob("test_cases/*/*/golden_values_dev_width=*.json"))) == 2


@pytest.mark.exhaustive
@pytest.mark.real
def test_a_scaling_bug_that_the_golden_accepts_is_red_against_two_ranks(root, cli):
    require("torch")
    shutil.copytree(
        REPO / "examples/torch-ddp", root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results")
    )
    launch = ("launch", "--test-case", "accumulation", "--cluster", "local", *ONCE)
    assert cli(*launch).code == 0

    edit(root / "train.py", "(loss / len(streams))", "loss")
    assert cli("launch", "--test-case", "ddp", "--cluster", "local", *ONCE).code == 0
    assert cli(*launch).code == 1
    stored = result(root, "mlp.accumulation.dev.cpu")
    assert "at step 2" in stored["reason"] and stored["accept"] is None
