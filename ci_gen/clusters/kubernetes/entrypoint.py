"""Renders a pod's entrypoint: the bash that starts the run script.

Where the pod shares no files with the launcher, the entrypoint also holds the run script, and at the end
it prints the output folder to the log, as an archive in base64.
"""

from __future__ import annotations

import shlex

from ci_gen.base.text import short_hash
from ci_gen.clusters.backend import SCRIPT_FILE, SubmitRequest, settings_error
from ci_gen.clusters.settings import FIND_METRIC_FILES, Cluster, NodePaths

# Each job needs a folder of its own, because under Pathways /tmp is the node's and outlives a pod.
# The run script is rendered before the job has a name, so `render_entrypoint` fills that in.
_JOB_FOLDER = "/tmp/ci-gen/CI_GEN_JOB_NAME"
UNSHARED_PATHS = NodePaths(
    root=".", output=f"{_JOB_FOLDER}/output", scratch=f"{_JOB_FOLDER}/scratch", shared=False
)

END_OF_LOG = b"end"  # Follows the launcher's prefix in the last line that an entrypoint prints.
_MAX_COMMAND_BYTES = 128 * 1024 - 2048  # Linux's limit on one argument, less some space for xpk's own lines.

# Only the container's first process gets SIGTERM. So it passes that on, and kills before the kubelet does.
_RUN_SCRIPT = """\
set -m; bash {script} 9>&- & task=$!; set +m
trap 'stopped=1; kill -TERM -- -$task; (sleep 20; kill -KILL -- -$task) >/dev/null 2>&1 &' TERM
wait $task; code=$?
if [ -n "${{stopped:-}}" ]; then wait $task; code=143; fi
"""
# Prints a line whenever the metric files have grown. The launcher cannot see those files, so it would
# take a trainer that prints nothing for hung. Nothing is ever written to descriptor 9: reading it only
# waits, and ends the loop when the entrypoint closes it or dies.
_START_HEARTBEAT = """\
exec 9> >(while : >{folder}/looked; read -r -t {interval}; (($? > 128)); do
  find {folder}/ {files} -newer {folder}/looked ! -path '*/output/logs/*' -print | grep -q . &&
    echo 'ci-gen: its metrics are growing'
done 2>/dev/null)
"""
_STOP_HEARTBEAT = "exec 9>&-\n"
# Masks a secret in the output files, because they travel through the pod's log, which clusters often keep.
_MASK_SECRET = """\
printf '%s\\n' "${name}" | grep ...... >{output}/../secret &&
grep -rlF -f {output}/../secret {output} | while IFS= read -r file; do
  perl -0777 -pi -e 'for my $s (split /\\n/, $ENV{{{name}}}) {{
    s/\\Q$s\\E/"*" x length $s/ge if length $s > 5 }}' "$file" || rm -f "$file"
done
"""


def launcher_prefix(job_name: str) -> str:
    """Return the start of the log lines that are meant for the launcher, not for the user."""
    return f"@{job_name} "


def render_entrypoint(cluster: Cluster, request: SubmitRequest, preamble: str) -> str:
    """Return the bash that a job's container runs. `preamble` comes first, and sets the task's variables."""
    text = f"exec 2>&1\n{preamble}\n"
    if request.site.shared:
        text += _RUN_SCRIPT.format(script=shlex.quote(str(request.job.folder / SCRIPT_FILE)))
    else:
        script = f"{_JOB_FOLDER}/{SCRIPT_FILE}"
        heartbeat_seconds = max(1, int(cluster.timeouts.hang_timeout / 4))
        text += _create_job_folder(request, script)
        text += _START_HEARTBEAT.format(
            folder=_JOB_FOLDER, interval=heartbeat_seconds, files=FIND_METRIC_FILES
        )
        text += _RUN_SCRIPT.format(script=shlex.quote(script))
        text += _STOP_HEARTBEAT
        text += _send_output(request)

    text += f"echo '{launcher_prefix(request.job.name)}{END_OF_LOG.decode()}'\n"
    text += "exit $code\n"
    return text.replace(_JOB_FOLDER, f"/tmp/ci-gen/{request.job.name}")


def check_runs_in_pod(cluster: Cluster, request: SubmitRequest, command: str) -> None:
    """Raise InputError unless the job has an image, one task a node, and a command that is short enough."""
    resources = request.resources
    if not resources.image:
        hint = "Pass --container-image, or name an image in ci-gen.yaml or the recipe."
        raise settings_error(cluster, "the job has no image", hint)
    if resources.tasks_per_node > 1:
        hint = "Start the node's processes from the command, with torchrun or the like."
        raise settings_error(
            cluster, f"{cluster.type} runs one task a node, not {resources.tasks_per_node}", hint
        )
    if len(command.encode()) > _MAX_COMMAND_BYTES:
        hint = "Move long text from the recipe into a file of the image."
        raise settings_error(cluster, "the run script is too long for a container's command", hint)


def _create_job_folder(request: SubmitRequest, script_path: str) -> str:
    """Return bash that creates the job's folders in the pod, and writes the run script there."""
    delimiter = f"RUN_SCRIPT_{short_hash(request.script)}"  # The script cannot contain its own hash.
    return (
        "hash tar gzip base64 sed || exit  # they carry the results home\n"
        f"rm -rf {_JOB_FOLDER} && mkdir -p {request.site.output} {request.site.scratch} || exit\n"
        f"cat > {script_path} <<'{delimiter}'\n{request.script.rstrip()}\n{delimiter}\n"
    )


def _send_output(request: SubmitRequest) -> str:
    """Return bash that prints the output archive without the job's secrets, and removes the job's folder."""
    output = request.site.output
    text = ""
    for name in request.resources.secrets:
        text += _MASK_SECRET.format(name=name, output=output)
    text += f"tar -czf - -C {output} . | base64 | sed 's/^/{launcher_prefix(request.job.name)}/'\n"
    text += f"rm -rf {_JOB_FOLDER}\n"
    return text
