"""A project with one small test, run through the real command line."""

import json
import os
import subprocess
import textwrap

import psutil

from tests.clusters.harness import until
from tests.support import CI_GEN, write_files

JOB = "toy/tiny/dev/gpu"
TRAINER = """
attempt=$(wc -l < "$TRACES/starts-$CI_GEN_TASK")
row() { printf '{"step": %d, "lm loss": %d}\\n' "$1" "$2" >> "$OUTPUT_PATH/metrics.jsonl"; }
log() { for step; do row "$step" $((10 - step)); done; }
train() { [ "$CI_GEN_TASK" != 0 ] || log 1 2 3; }
hold() { echo "holding $attempt.$CI_GEN_TASK"; until [ -e "$TRACES/go" ]; do sleep 0.1; done; }
"""


def processes_of(project):
    """Known by a variable, since a trainer's command line need not name its project."""
    found = psutil.process_iter(["environ"])
    return [one for one in found if (one.info["environ"] or {}).get("TRACES") == str(project.traces)]


class Project:
    """A trainer's body may call `train`, which logs the golden's values, and `hold`, which waits for `go()`.

    $attempt counts the trainer's starts.
    """

    def __init__(self, root, traces=None):
        self.root = root
        self.folder = root / "results" / JOB.replace("/", ".")
        self.traces = traces or root.parent / "traces"
        self.traces.mkdir()
        self.commands = []

    def write(self, cluster, body="train", spec="nodes: 1", config=""):
        golden = {"start_step": 1, "end_step": 3, "step_interval": 1, "values": {"1": 9, "2": 8, "3": 7}}
        needs_interval = "type: local" not in cluster and "poll_interval" not in cluster
        defaults = "check_hardware: false" + (", poll_interval: 0.3" if needs_interval else "")
        files = {
            "ci-gen.yaml": f"""
                platforms: {{gpu: {{cluster: bed}}}}
                clusters:
                  bed: {{{defaults}, {cluster}}}
                """,
            "recipes/toy.yaml": f"""
                spec: {{model: toy, command: bash train.sh, gpus: 8, {spec}}}
                products:
                  - {{environment: [dev], scope: [mr], platforms: [gpu], test_case: [tiny]}}
                """,
            "test_cases/toy/tiny/model_config.yaml": f"""
                ENV_VARS: {{TRACES: {self.traces}}}
                MODEL_ARGS: {{--train-iters: 3}}
                METRICS: [lm loss]
                {config}
                """,
            "test_cases/toy/tiny/golden_values_dev.json": json.dumps({"lm loss": golden}),
            "train.sh": 'echo >> "$TRACES/starts-$CI_GEN_TASK"' + TRAINER + textwrap.dedent(body),
        }
        write_files(self.root, files)
        return self

    def multiply(self, jobs):
        recipe = self.root / "recipes/toy.yaml"
        recipe.write_text(
            recipe.read_text().replace("scope: [mr]", f"scope: [mr], seed: {list(range(jobs))}")
        )

    def start(self, *arguments, **env):
        # Not among the traces, where --against would take it for a file that the base wrote.
        printed = self.traces.with_name(f"{self.traces.name}-printed-{len(self.commands)}")
        self.commands.append(Command(self.root, printed, arguments, env))
        return self.commands[-1]

    def launch(self, *options, **env):
        return self.start("launch", JOB, *options, **env)

    def go(self):
        (self.traces / "go").touch()

    @property
    def starts(self):
        return len((self.traces / "starts-0").read_text())

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def outcome(self):
        """The status, then the cause of each attempt."""
        return [self.result["status"], *(attempt["cause"] for attempt in self.result["attempts"])]

    def log(self, attempt=1):
        return (self.folder / f"attempt-{attempt}" / "log.txt").read_text()

    def close(self):
        self.go()
        for command in self.commands:
            command.process.terminate()
            command.process.wait(60)


class Command:
    def __init__(self, root, file, arguments, env):
        self.file = file
        with file.open("wb") as out:
            self.process = subprocess.Popen(
                [CI_GEN, *arguments],
                cwd=root,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )

    @property
    def text(self):
        return self.file.read_text()

    def wait_for(self, text):
        until(lambda: self.process.poll() is not None or text in self.text)
        assert text in self.text
        return self

    def exits(self, code):
        assert self.process.wait(150) == code, self.text
        return self

    def signal(self, number):
        self.process.send_signal(number)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
