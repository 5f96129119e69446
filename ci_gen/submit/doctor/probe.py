"""The probe, a tiny job that reports on its node, and the checks of that report."""

from __future__ import annotations

import dataclasses
import enum
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ci_gen.base.text import list_some
from ci_gen.clusters.settings import NodePaths
from ci_gen.plan.hardware import Accelerator
from ci_gen.submit.interface import Workload

FACTS_FILE = "facts"

_MIN_SHARED_MEMORY_MIB = 1024
# It writes KEY=VALUE lines. It needs bash alone, as a real job does; what it cannot find out stays empty.
_PROBE = """\
cd {root} && mkdir -p {output} || exit
((CI_GEN_TASK == 0)) || exit 0
exec 2>/dev/null >{output}/facts
echo "cpus=${{SLURM_CPUS_ON_NODE:-$(OMP_NUM_THREADS= nproc)}}"
while read -r line; do echo "gpu=$line"; done <<<"$(nvidia-smi -L)"
while read -r _ size _; do echo "shm=$size"; done <<<"$(df -Pk /dev/shm)"
echo "system=$(. /etc/os-release && echo "$PRETTY_NAME")"
for name in {secrets}; do [[ ${{!name}} ]] || echo "lacks=$name"; done
"""


class CheckLevel(enum.Enum):
    """How a check turned out."""

    OK = 0
    WARNING = 1
    FAILED = 2
    UNREACHABLE = 75


@dataclass(frozen=True)
class DoctorCheck:
    """The outcome of one of the doctor's checks."""

    name: str
    level: CheckLevel
    text: str
    hint: str = ""


def with_probe(sample: Workload) -> Workload:
    """Return the workload with the probe added to the end of its script."""

    def script(paths: NodePaths) -> str:
        probe = _PROBE.format(
            root=shlex.quote(paths.root),
            output=shlex.quote(paths.output),
            secrets=shlex.join(sample.resources.secrets),
        )
        return sample.script(paths) + probe

    return dataclasses.replace(sample, script=script)


def runs_on_nodes(workload: Workload) -> bool:
    """Return whether the job runs on a cluster's nodes, and not on this machine."""
    return not workload.cluster.traits.is_this_machine


def check_node(probe: Workload, accelerator: Accelerator | None, report: str) -> Iterator[DoctorCheck]:
    """Yield the checks that compare the probe's report with what its job asked for."""
    facts = _parse_report(report)
    yield _check_cpus(probe, _last(facts["cpus"]))
    yield _check_gpus(probe, accelerator, facts["gpu"])
    yield _check_shared_memory(_last(facts["shm"]))
    yield _check_container(probe, _last(facts["system"]))
    missing_secrets = facts["lacks"]
    if missing_secrets:
        hint = "Remove any --export from 'sbatch_args' and 'srun_args'."
        yield DoctorCheck(
            "secrets",
            CheckLevel.FAILED,
            f"{list_some(missing_secrets, 8)} did not reach the job",
            hint,
        )


def _parse_report(report: str) -> defaultdict[str, list[str]]:
    """Return the values of each key in KEY=VALUE lines, without the empty ones."""
    facts = defaultdict(list)
    for line in report.splitlines():
        key, _, value = line.partition("=")
        if value:
            facts[key].append(value)
    return facts


def _last(values: list[str]) -> str:
    if not values:
        return ""
    return values[-1]


def _check_cpus(probe: Workload, cpus: str) -> DoctorCheck:
    """Warn if a cluster's node gave the job fewer CPUs than GPUs."""
    if cpus.isdigit() and int(cpus) < probe.resources.gpus and runs_on_nodes(probe):
        hint = "Ranks would share a CPU. Ask for more in the cluster's settings."
        return DoctorCheck("CPUs", CheckLevel.WARNING, cpus, hint)
    return DoctorCheck("CPUs", CheckLevel.OK, cpus or "unknown")


def _check_gpus(probe: Workload, accelerator: Accelerator | None, smi_lines: list[str]) -> DoctorCheck:
    """Compare the lines of `nvidia-smi -L` with the number and the model of GPUs that the jobs need."""
    names = []
    for line in smi_lines:
        if line.startswith("GPU "):  # as in "GPU 0: NVIDIA H100 (UUID: ...)"
            names.append(line.partition(": ")[2].partition(" (UUID")[0])
    has_slices = any(line.startswith("MIG ") for line in smi_lines)

    counts = [f"{count} x {name}" for name, count in Counter(names).items()]
    text = ", ".join(counts) or "nvidia-smi names none"
    if has_slices:
        text += ", in MIG slices"

    needed = probe.resources.gpus
    are_too_few = needed > 0 and (has_slices or len(names) < needed)
    is_other_model = False
    level = CheckLevel.WARNING
    if probe.cluster.common.check_hardware and accelerator and accelerator.smi_name:
        level = CheckLevel.FAILED  # the run script would refuse such a node
        is_other_model = not names or not all(map(accelerator.is_named_by, names))
    if not are_too_few and not is_other_model:
        return DoctorCheck("GPUs", CheckLevel.OK, text)

    kind = "GPUs"
    if accelerator:
        kind = f"{accelerator.name} GPUs"
    hint = (
        f"The jobs need {needed} whole {kind}. "
        "Check where the cluster's settings send them, and that the job can run nvidia-smi."
    )
    return DoctorCheck("GPUs", level, text, hint)


def _check_shared_memory(kibibytes: str) -> DoctorCheck:
    if not kibibytes.isdigit():
        return DoctorCheck("shared memory", CheckLevel.OK, "unknown")
    mebibytes = int(kibibytes) // 1024
    text = f"{mebibytes:,} MiB in /dev/shm"
    if mebibytes < _MIN_SHARED_MEMORY_MIB:
        hint = "NCCL and data loaders need more. Mount a larger /dev/shm in the container."
        return DoctorCheck("shared memory", CheckLevel.WARNING, text, hint)
    return DoctorCheck("shared memory", CheckLevel.OK, text)


def _check_container(probe: Workload, system: str) -> DoctorCheck:
    """Warn if the job has an image, and the cluster's nodes run it without one."""
    image = probe.resources.image
    runtime = probe.cluster.container(image)
    system = system or "an unknown system"
    if runtime:
        return DoctorCheck("container", CheckLevel.OK, f"{image} under {runtime}; {system}")
    text = f"none; {system}"
    if image and runs_on_nodes(probe):
        hint = f"The image {image} is not used. Set the cluster's 'container'."
        return DoctorCheck("container", CheckLevel.WARNING, text, hint)
    return DoctorCheck("container", CheckLevel.OK, text)
