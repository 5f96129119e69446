"""A project of two Python jobs, whose loss depends on its code and on one installed package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import commit_all, write_files

A, B = "a/t/dev/cpu", "b/t/dev/cpu"
# A job runs the file that HOOK names before it reads its code, which lets a test act while it runs.
TRAINER = """
import json, os, subprocess, kernels
if os.path.exists(os.environ["HOOK"]):
    subprocess.run(["bash", os.environ["HOOK"]], check=True)
scale = int(open("scale.cfg").read())
with open(os.environ["OUTPUT_PATH"] + "/metrics.jsonl", "w") as file:
    for step in range(1, 4):
        print(json.dumps({"step": step, "loss": (100 * scale + kernels.VERSION) / step}), file=file)
"""


class Project:
    def __init__(self, root, monkeypatch, config="", command="python train.py", models="ab"):
        self.root = Path(root)
        self.venv = self.root.parent / "venv"
        self.hook = self.root.parent / "hook.sh"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.venv], check=True)
        (self.site,) = self.venv.glob("lib/*/site-packages")
        monkeypatch.setenv("PATH", str(self.venv / "bin"), prepend=":")
        monkeypatch.setenv("HOOK", str(self.hook))
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        self.install(1)
        write_files(
            root, {"ci-gen.yaml": f"untested_paths: [docs]\n{config}", "train.py": TRAINER, "scale.cfg": "1"}
        )
        for model in models:
            self.define(model, command)
        commit_all(root)

    def define(self, model, command="python train.py", row="", model_config=""):
        product = f"{{test_case: t, environment: dev, scope: mr, platforms: cpu, {row}}}"
        recipe = f"spec: {{model: {model}, command: {json.dumps(command)}}}\nproducts: [{product}]"
        files = {
            f"recipes/{model}.yaml": recipe,
            f"test_cases/{model}/t/model_config.yaml": f"METRICS: [loss]\n{model_config}",
        }
        write_files(self.root, files)

    def install(self, version):
        for old in self.site.glob("kernels-*"):
            shutil.rmtree(old)
        metadata = f"Name: Kernels\nVersion: {version}.0\n"
        write_files(
            self.site,
            {"kernels.py": f"VERSION = {version}", f"kernels-{version}.0.dist-info/METADATA": metadata},
        )

    def edit(self, scale):
        write_files(self.root, {"scale.cfg": str(scale)})

    def while_running(self, script):
        self.hook.write_text(script)

    def baseline(self, cli):
        """Gives every job a golden, commits it, and leaves a passing result."""
        assert cli("run").code == 1 and cli("golden", "accept").code == 0
        commit = commit_all(self.root)
        assert cli("run").code == 0
        return commit

    def golden(self, model="a"):
        path = self.root / f"test_cases/{model}/t/golden_values_dev.json"
        return json.loads(path.read_text())["loss"] if path.exists() else None

    def first_loss(self, model="a"):
        """The golden's: 100 times the scale, plus the package's version."""
        golden = self.golden(model)
        return golden and golden["values"]["1"]

    def result(self, model="a"):
        return json.loads((self.root / f"results/{model}.t.dev.cpu/result.json").read_text())


def outcomes(cli, *flags):
    return [job["outcome"] for job in cli("report", "--format", "json", *flags).json["jobs"]]
