"""The shell text that runs the run script in a pod, and sends its output home through the log if need be."""

from __future__ import annotations

import shlex

from ci_gen.base.text import short_hash
from ci_gen.clusters.backend import SCRIPT_FILE, SubmitRequest, refusal
from ci_gen.clusters.settings import METRIC_FILES, Cluster, NodePaths

# Under Pathways /tmp is the node's own, and outlives a pod. The job's name is known only to the carrier.
_HOME = "/tmp/ci-gen/CI_GEN_JOB_NAME"
PRIVATE_SITE = NodePaths(root=".", output=f"{_HOME}/output", scratch=f"{_HOME}/scratch", shared=False)

END = b"end"
_LONGEST_ARGUMENT = 128 * 1024 - 2048  # Linux's limit, less room for xpk's own lines

# The container's first process alone gets SIGTERM, so it passes that on, and kills before the kubelet does.
_RUN = """\
set -m; bash {script} 9>&- & task=$!; set +m
trap 'stopped=1; kill -TERM -- -$task; (sleep 20; kill -KILL -- -$task) >/dev/null 2>&1 &' TERM
wait $task; code=$?
if [ -n "${{stopped:-}}" ]; then wait $task; code=143; fi
"""
# The launcher cannot see these files, so it would take a trainer that prints nothing for hung.
# Nothing is written to the pipe: reading it only waits, and ends the loop when the carrier closes it or dies.
_SIGNS_OF_LIFE = """\
exec 9> >(while : >{home}/looked; read -r -t {interval}; (($? > 128)); do
  find {home}/ {files} -newer {home}/looked ! -path '*/output/logs/*' -print | grep -q . &&
    echo 'ci-gen: its metrics are growing'
done 2>/dev/null)
"""
# Clusters often keep their pods' logs, through which the output travels.
_HIDE_SECRET = """\
printf '%s\\n' "${name}" | grep ...... >{output}/../secret &&
grep -rlF -f {output}/../secret {output} | while IFS= read -r file; do
  perl -0777 -pi -e 'for my $s (split /\\n/, $ENV{{{name}}}) {{
    s/\\Q$s\\E/"*" x length $s/ge if length $s > 5 }}' "$file" || rm -f "$file"
done
"""


def mark(job_name: str) -> str:
    """Starts the log lines that are meant for the launcher."""
    return f"@{job_name} "


def carrier(cluster: Cluster, order: SubmitRequest, preamble: str) -> str:
    prefix = mark(order.job.name)
    if order.site.shared:
        unpack = pack = ""
        script = str(order.job.folder / SCRIPT_FILE)
    else:
        script, fence = f"{_HOME}/{SCRIPT_FILE}", f"RUN_SCRIPT_{short_hash(order.script)}"
        unpack = (
            "hash tar gzip base64 sed || exit  # they carry the results home\n"
            f"rm -rf {_HOME} && mkdir -p {order.site.output} {order.site.scratch} || exit\n"
            f"cat > {script} <<'{fence}'\n{order.script.rstrip()}\n{fence}\n"
        )
        interval = max(1, int(cluster.timeouts.hang_timeout / 4))
        unpack += _SIGNS_OF_LIFE.format(home=_HOME, interval=interval, files=METRIC_FILES)
        pack = "exec 9>&-\n"
        for name in order.resources.secrets:
            pack += _HIDE_SECRET.format(name=name, output=order.site.output)
        pack += f"tar -czf - -C {order.site.output} . | base64 | sed 's/^/{prefix}/'\nrm -rf {_HOME}\n"
    run = _RUN.format(script=shlex.quote(script))
    text = f"exec 2>&1\n{preamble}\n{unpack}{run}{pack}echo '{prefix}{END.decode()}'\nexit $code\n"
    return text.replace(_HOME, f"/tmp/ci-gen/{order.job.name}")


def check_fit(cluster: Cluster, order: SubmitRequest, command: str) -> None:
    resources = order.resources
    if not resources.image:
        hint = "Pass --container-image, or name an image in ci-gen.yaml or the recipe."
        raise refusal(cluster, "the job has no image", hint)
    if resources.tasks_per_node > 1:
        hint = "Start the node's processes from the command, with torchrun or the like."
        raise refusal(cluster, f"{cluster.type} runs one task a node, not {resources.tasks_per_node}", hint)
    if len(command.encode()) > _LONGEST_ARGUMENT:
        hint = "Move long text from the recipe into a file of the image."
        raise refusal(cluster, "the run script is too long for a container's command", hint)
