"""The tiny job, and what its report says of the node that it got."""

from __future__ import annotations

import enum
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ci_gen.base.text import some
from ci_gen.clusters.settings import NodePaths
from ci_gen.plan.hardware import Accelerator
from ci_gen.submit.interface import Workload

FACTS_FILE = "facts"

_LEAST_SHARED_MEMORY = 1024  # MiB
# It needs bash alone, as a real job does; what it cannot find out stays empty.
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


class Level(enum.Enum):
    OK = 0
    WARNING = 1
    FAILED = 2
    UNREACHABLE = 75


@dataclass(frozen=True)
class Check:
    name: str
    level: Level
    text: str
    hint: str = ""


def findings(tiny: Workload, accelerator: Accelerator | None, report: str) -> Iterator[Check]:
    cluster, asked = tiny.cluster, tiny.resources
    facts: dict[str, list[str]] = {}
    for key, _, value in (line.partition("=") for line in report.splitlines()):
        facts.setdefault(key, []).extend([value] if value else [])

    def last(key: str) -> str:
        return "".join(facts.get(key, [])[-1:])

    def finding(name: str, text: str, is_wrong: object, hint: str, level: Level = Level.WARNING) -> Check:
        return Check(name, level, text, hint) if is_wrong else Check(name, Level.OK, text)

    cpus, memory = last("cpus"), last("shm")
    is_short = cpus.isdigit() and int(cpus) < asked.gpus and has_nodes(tiny)
    yield finding(
        "CPUs",
        cpus or "unknown",
        is_short,
        "Ranks would share a CPU. Ask for more in the cluster's settings.",
    )

    listed = facts.get("gpu", [])
    names = [line.partition(": ")[2].partition(" (UUID")[0] for line in listed if line.startswith("GPU ")]
    has_slices = any(line.startswith("MIG ") for line in listed)
    is_checked = cluster.common.check_hardware and accelerator and accelerator.smi_name
    is_other = accelerator and is_checked and not (names and all(map(accelerator.is_named_by, names)))
    yield finding(
        "GPUs",
        (", ".join(f"{names.count(one)} x {one}" for one in dict.fromkeys(names)) or "nvidia-smi names none")
        + ", in MIG slices" * has_slices,
        is_other or (asked.gpus and (has_slices or len(names) < asked.gpus)),
        f"The jobs need {asked.gpus} whole {accelerator.name + ' ' if accelerator else ''}GPUs. "
        "Check where the cluster's settings send them, and that the job can run nvidia-smi.",
        Level.FAILED if is_checked else Level.WARNING,
    )

    size = int(memory) // 1024 if memory.isdigit() else None
    yield finding(
        "shared memory",
        "unknown" if size is None else f"{size:,} MiB in /dev/shm",
        size is not None and size < _LEAST_SHARED_MEMORY,
        "NCCL and data loaders need more. Mount a larger /dev/shm in the container.",
    )

    container = cluster.container(asked.image)
    yield finding(
        "container",
        (f"{asked.image} under {container}" if container else "none")
        + f"; {last('system') or 'an unknown system'}",
        asked.image and not container and has_nodes(tiny),
        f"The image {asked.image} is not used. Set the cluster's 'container'.",
    )
    if lacking := facts.get("lacks"):
        hint = "Remove any --export from 'sbatch_args' and 'srun_args'."
        yield Check("secrets", Level.FAILED, f"{some(lacking, 8)} did not reach the job", hint)


def has_nodes(workload: Workload) -> bool:
    return not workload.cluster.traits.is_this_machine


def with_probe(sample: Workload) -> Callable[[NodePaths], str]:
    resources = sample.resources
    return lambda site: (
        sample.script(site)
        + _PROBE.format(
            root=shlex.quote(site.root),
            output=shlex.quote(site.output),
            secrets=shlex.join(resources.secrets),
        )
    )
