"""The `xpk workload create` command.

xpk pastes its arguments into YAML as they are, so each is first put into a form that survives that.
"""

from __future__ import annotations

import base64
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from ci_gen.clusters.backend import SubmitCommand, SubmitRequest, refusal, words_of
from ci_gen.clusters.kubernetes.entrypoint import carrier, check_fit
from ci_gen.clusters.kubernetes.manifest import literal
from ci_gen.clusters.settings import Cluster

ADDRESS_KEYS = ("cluster", "project", "zone")
COMMAND_FILE = "command.sh"

_PATHWAYS_FLAGS = {
    "xla_flags": "--custom-pathways-proxy-server-args",
    "pathways_server_flags": "--custom-pathways-server-args",
    "pathways_worker_flags": "--custom-pathways-worker-args",
}
_TPU = re.compile(r"v[0-9]|tpu")
# With any of these the launcher would lose the workload, or xpk would replace another.
_RESERVED = ("workload", *ADDRESS_KEYS, "namespace", "command", "docker-name", "headless", "quiet", "dry-run")


@dataclass(frozen=True)
class XpkSettings:
    cluster: str = ""
    project: str = ""
    zone: str = ""
    device_type: str = ""
    num_slices: int = 1
    priority: str = ""
    max_restarts: str = ""
    pathways: bool = False
    pathways_gcs_location: str = ""
    xla_flags: str = ""
    pathways_server_flags: str = ""
    pathways_worker_flags: str = ""
    libtpu: str = "image"
    libtpu_links: str = ""
    xpk_args: tuple[str, ...] = ()


def render(cluster: Cluster, order: SubmitRequest) -> SubmitCommand:
    settings = cluster.typed(XpkSettings)
    _check(cluster, settings, order)
    is_pathways = settings.pathways
    libtpu = settings.libtpu
    preamble = "export CI_GEN_TASK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500"
    notes = []
    if is_pathways and settings.max_restarts not in ("", "0"):
        notes.append("'max_restarts' has no effect under Pathways, where xpk ignores it")
    if libtpu != "image" and is_pathways:
        notes.append(
            f"'libtpu: {libtpu}' has no effect under Pathways, whose server images bring their own libtpu"
        )
    elif libtpu != "image":
        preamble += f"\n{_install(libtpu, settings.libtpu_links)} || exit"
    script = carrier(cluster, order, preamble)
    # With no quotes: for GPUs, xpk puts the command between its own.
    command = f"exec bash <(echo {base64.b64encode(script.encode()).decode()} | base64 -d)"
    check_fit(cluster, order, command)
    argv = (
        *("xpk", "workload", "create-pathways" if is_pathways else "create"),
        *(f"--{key}={getattr(settings, key)}" for key in ADDRESS_KEYS),
        f"--workload={order.job.name}",
        f"--{'tpu' if is_pathways else 'device'}-type={settings.device_type}",
        f"--num-slices={settings.num_slices}",
        f"--docker-image={order.resources.image}",
        "--skip-validation",  # or it would ask for crane, which only builds images
        *(_pathways_options(settings) if is_pathways else _plain_options(settings)),
        *(
            f"--{key.replace('_', '-')}={getattr(settings, key)}"
            for key in ("priority", "max_restarts")
            if getattr(settings, key)
        ),
        *(word for word, _ in words_of(cluster, settings.xpk_args)),
        f"--command={command}",
    )
    return SubmitCommand(argv, {COMMAND_FILE: script}, tuple(notes))


def _plain_options(settings: XpkSettings) -> Iterator[str]:
    if flags := " ".join(_flags(settings.xla_flags)):
        # xpk puts double quotes around the value.
        yield f"--env=LIBTPU_INIT_ARGS={json.dumps(literal(flags), ensure_ascii=False)[1:-1]}"
    if _TPU.match(settings.device_type):
        yield "--env=JAX_PLATFORMS=tpu,cpu"


def _pathways_options(settings: XpkSettings) -> Iterator[str]:
    if location := settings.pathways_gcs_location:
        yield f"--pathways-gcs-location={location}"
    for key, option in _PATHWAYS_FLAGS.items():
        if flags := _flags(getattr(settings, key)):
            yield f"{option}={' '.join(map(_list_item, flags))}"


def _flags(text: str) -> list[str]:
    """Split at spaces outside quotes. The quotes stay: they are for XLA to read."""
    return re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text)


def _list_item(flag: str) -> str:
    """xpk splits at every space, and writes each piece as a bare item of a YAML list."""
    if re.fullmatch(r"--[\w=.,/+-]+", flag):
        return flag
    return json.dumps(literal(flag), ensure_ascii=False).replace(" ", r"\x20")


def _install(libtpu: str, links: str | None) -> str:
    wanted = ["--upgrade", "--pre", "libtpu"] if libtpu == "nightly" else [f"libtpu=={libtpu}"]
    return shlex.join(
        ["python3", "-m", "pip", "install", *wanted, *([f"--find-links={links}"] if links else [])]
    )


def _check(cluster: Cluster, settings: XpkSettings, order: SubmitRequest) -> None:
    resources = order.resources
    if missing := [key for key in (*ADDRESS_KEYS, "device_type") if not getattr(settings, key)]:
        hint = "Add it to the cluster in ci-gen.yaml, or to the test's CLUSTER_OPTIONS."
        raise refusal(cluster, f"xpk needs {', '.join(map(repr, missing))}", hint)
    if resources.nodes != 1:
        hint = "Write 'nodes: 1'; 'device_type' and 'num_slices' set the workload's size."
        raise refusal(cluster, f"an xpk workload counts as one node, not {resources.nodes}", hint)
    if resources.secrets:
        hint = "Give the pods access through Workload Identity, and take the name out of 'secrets'."
        raise refusal(cluster, f"xpk could pass {resources.secrets[0]} only on its command line", hint)
    if resources.artifacts:
        hint = "Read the data from a bucket, or attach it with --storage in 'xpk_args'."
        raise refusal(cluster, "xpk cannot mount a recipe's artifacts", hint)
    for word, origin in words_of(cluster, settings.xpk_args):
        if any(_is_option(word, name) for name in _RESERVED):
            raise refusal(
                cluster, f"ci-gen cannot follow a workload made with '{word}'", "Remove it.", origin
            )
        if settings.pathways and _is_option(word, "storage"):
            message = f"under Pathways, xpk gives '{word}' a mount but no volume, so no pod could start"
            raise refusal(cluster, message, "Remove it, and read the data from a bucket.", origin)


def _is_option(word: str, name: str) -> bool:
    """xpk takes the start of an option's name for the whole."""
    given = word.partition("=")[0]
    return len(given) > len("--") and f"--{name}".startswith(given)
