"""Renders the `xpk workload create` command.

xpk pastes its arguments into YAML as they are, so each is first put into a form that survives that.
"""

from __future__ import annotations

import base64
import json
import re
import shlex
from dataclasses import dataclass

from ci_gen.clusters.backend import SubmitCommand, SubmitRequest, settings_error, split_arguments
from ci_gen.clusters.kubernetes.entrypoint import check_runs_in_pod, render_entrypoint
from ci_gen.clusters.kubernetes.manifest import escape_dollars
from ci_gen.clusters.settings import Cluster, Resources

ADDRESS_KEYS = ("cluster", "project", "zone")

_ENTRYPOINT_FILE = "command.sh"  # A readable copy of what the command holds in base64.
_TPU_TYPE = re.compile(r"v[0-9]|tpu")
# With any of these options, the launcher would lose the workload, or xpk would replace another.
_RESERVED_OPTIONS = (
    "workload",
    *ADDRESS_KEYS,
    "namespace",
    "command",
    "docker-name",
    "headless",
    "quiet",
    "dry-run",
)


@dataclass(frozen=True)
class XpkSettings:
    """The settings that only an `xpk` cluster has. schemas/cluster.json describes them."""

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


def render_create_command(cluster: Cluster, request: SubmitRequest) -> SubmitCommand:
    """Return the command that creates a job's workload. Raise InputError for a job that xpk cannot run."""
    settings = cluster.typed(XpkSettings)
    _check_required_settings(cluster, settings)
    _check_resources(cluster, request.resources)
    user_options = _user_options(cluster, settings)

    entrypoint = render_entrypoint(cluster, request, _preamble(settings))
    # The command has no quotes, because for GPUs xpk puts it between its own.
    encoded_entrypoint = base64.b64encode(entrypoint.encode()).decode()
    container_command = f"exec bash <(echo {encoded_entrypoint} | base64 -d)"
    check_runs_in_pod(cluster, request, container_command)

    if settings.pathways:
        verb = "create-pathways"
        device_option = "--tpu-type"
        runtime_options = _pathways_options(settings)
    else:
        verb = "create"
        device_option = "--device-type"
        runtime_options = _options_without_pathways(settings)

    argv = [
        "xpk",
        "workload",
        verb,
        f"--cluster={settings.cluster}",
        f"--project={settings.project}",
        f"--zone={settings.zone}",
        f"--workload={request.job.name}",
        f"{device_option}={settings.device_type}",
        f"--num-slices={settings.num_slices}",
        f"--docker-image={request.resources.image}",
        "--skip-validation",  # Otherwise xpk would ask for crane, which it needs only to build images.
        *runtime_options,
    ]
    if settings.priority:
        argv.append(f"--priority={settings.priority}")
    if settings.max_restarts:
        argv.append(f"--max-restarts={settings.max_restarts}")
    argv += user_options
    argv.append(f"--command={container_command}")
    return SubmitCommand(tuple(argv), {_ENTRYPOINT_FILE: entrypoint}, _notes_on_ignored_settings(settings))


def _preamble(settings: XpkSettings) -> str:
    """Return the bash that sets the task's variables, and installs another libtpu if one is asked for."""
    preamble = "export CI_GEN_TASK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500"
    if settings.libtpu == "image" or settings.pathways:
        return preamble

    install = ["python3", "-m", "pip", "install"]
    if settings.libtpu == "nightly":
        install += ["--upgrade", "--pre", "libtpu"]
    else:
        install.append(f"libtpu=={settings.libtpu}")
    if settings.libtpu_links:
        install.append(f"--find-links={settings.libtpu_links}")
    return f"{preamble}\n{shlex.join(install)} || exit"


def _notes_on_ignored_settings(settings: XpkSettings) -> tuple[str, ...]:
    if not settings.pathways:
        return ()
    notes = []
    if settings.max_restarts not in ("", "0"):
        notes.append("'max_restarts' has no effect under Pathways, where xpk ignores it")
    if settings.libtpu != "image":
        setting = f"libtpu: {settings.libtpu}"
        notes.append(f"'{setting}' has no effect under Pathways, whose server images bring their own libtpu")
    return tuple(notes)


def _options_without_pathways(settings: XpkSettings) -> list[str]:
    options = []
    xla_flags = " ".join(_split_flags(settings.xla_flags))
    if xla_flags:
        # xpk puts double quotes around the value, so only what lies between ours is passed.
        escaped_flags = _double_quoted(xla_flags)[1:-1]
        options.append(f"--env=LIBTPU_INIT_ARGS={escaped_flags}")
    if _TPU_TYPE.match(settings.device_type):
        options.append("--env=JAX_PLATFORMS=tpu,cpu")
    return options


def _pathways_options(settings: XpkSettings) -> list[str]:
    options = []
    if settings.pathways_gcs_location:
        options.append(f"--pathways-gcs-location={settings.pathways_gcs_location}")

    flags_by_option = {
        "--custom-pathways-proxy-server-args": settings.xla_flags,
        "--custom-pathways-server-args": settings.pathways_server_flags,
        "--custom-pathways-worker-args": settings.pathways_worker_flags,
    }
    for option, flags in flags_by_option.items():
        items = [_as_yaml_list_item(flag) for flag in _split_flags(flags)]
        if items:
            options.append(f"{option}={' '.join(items)}")
    return options


def _split_flags(text: str) -> list[str]:
    """Split text at the spaces outside quotes. The quotes stay, since they are for XLA to read."""
    return re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text)


def _as_yaml_list_item(flag: str) -> str:
    """Escape a flag for xpk, which splits at every space and writes each part as a bare item of a list."""
    if re.fullmatch(r"--[\w=.,/+-]+", flag):
        return flag
    return _double_quoted(flag).replace(" ", r"\x20")


def _double_quoted(text: str) -> str:
    """Return text as a double-quoted YAML string that reaches the container unchanged."""
    return json.dumps(escape_dollars(text), ensure_ascii=False)


def _check_required_settings(cluster: Cluster, settings: XpkSettings) -> None:
    missing = [f"'{key}'" for key in (*ADDRESS_KEYS, "device_type") if not getattr(settings, key)]
    if missing:
        hint = "Add it to the cluster in ci-gen.yaml, or to the test's CLUSTER_OPTIONS."
        raise settings_error(cluster, f"xpk needs {', '.join(missing)}", hint)


def _check_resources(cluster: Cluster, resources: Resources) -> None:
    """Raise InputError if the job asks for several nodes, secrets or artifacts, which xpk cannot give it."""
    if resources.nodes != 1:
        hint = "Write 'nodes: 1'; 'device_type' and 'num_slices' set the workload's size."
        raise settings_error(cluster, f"an xpk workload counts as one node, not {resources.nodes}", hint)
    if resources.secrets:
        hint = "Give the pods access through Workload Identity, and take the name out of 'secrets'."
        raise settings_error(cluster, f"xpk could pass {resources.secrets[0]} only on its command line", hint)
    if resources.artifacts:
        hint = "Read the data from a bucket, or attach it with --storage in 'xpk_args'."
        raise settings_error(cluster, "xpk cannot mount a recipe's artifacts", hint)


def _user_options(cluster: Cluster, settings: XpkSettings) -> list[str]:
    """Return the words of 'xpk_args'. Raise InputError if one would break the workload."""
    options = []
    for entry in settings.xpk_args:
        for word in split_arguments(cluster, [entry]):
            if any(_is_option(word, name) for name in _RESERVED_OPTIONS):
                message = f"ci-gen cannot follow a workload made with '{word}'"
                raise settings_error(cluster, message, "Remove it.", entry)
            if settings.pathways and _is_option(word, "storage"):
                message = f"under Pathways, xpk gives '{word}' a mount but no volume, so no pod could start"
                raise settings_error(cluster, message, "Remove it, and read the data from a bucket.", entry)
            options.append(word)
    return options


def _is_option(word: str, name: str) -> bool:
    """Return whether xpk would read a word as this option. It accepts any start of an option's name."""
    given_option = word.partition("=")[0]
    return len(given_option) > len("--") and f"--{name}".startswith(given_option)
