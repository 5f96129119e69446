"""Stands in for xpk, with its table and its exit codes. A workload is a Job on the Kubernetes bed."""

import json
import os
import shutil
import subprocess
import sys

LABEL = "jobset.sigs.k8s.io/jobset-name"
COLUMNS = "Jobset Name,Created Time,Priority,TPU/GPU VMs Needed,TPU/GPU VMs Running/Ran,TPU/GPU VMs Done"


def kubectl(*arguments, stdin=""):
    return subprocess.run(
        ["kubectl", *arguments], input=stdin, capture_output=True, text=True, check=True
    ).stdout


def endings():
    """Of each workload: Complete, Failed, or None while it goes on."""
    jobs = json.loads(kubectl("get", "jobs", "--output=json"))["items"]
    conditions = {job["metadata"]["labels"][LABEL]: job["status"].get("conditions", ()) for job in jobs}
    return {
        name: next((one["type"] for one in found if one["type"] in ("Complete", "Failed")), None)
        for name, found in conditions.items()
    }


def create(options, role, pods):
    if options.get("--device-type") == "v5e-256":
        print("usage: xpk\nxpk workload create: error: invalid choice: 'v5e-256'", file=sys.stderr)
        return 2
    script = f"""
        echo XPK Start: $(date); trap 'kill -TERM $!' TERM
        ({options["--command"]}) & wait $!; wait $!; code=$?
        echo EXIT_CODE=$code; exit $code
    """
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    container = {"name": "jax-tpu", "image": options["--docker-image"], "command": ["bash", "-c", script]}
    container["env"] = [{"name": "TPU_WORKER_ID", "valueFrom": index}]
    labels = {LABEL: options["--workload"]}
    template = {"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never", "containers": [container]}}
    spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
    metadata = {"name": f"{options['--workload']}-{role}-0", "labels": labels}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {**spec, "template": template},
    }
    kubectl("create", "--filename=-", stdin=json.dumps(job))
    return 0


def list_workloads(options):
    found = endings()
    if name := options.get("--wait-for-job-completion"):
        return {"Complete": 0, "Failed": 125, None: 124}[found[name]] if name in found else 1
    print("[XPK] Workload List Output:")
    print("   ".join([*COLUMNS.split(","), "Status", "Status Message", "Status Time"]))
    for name, ending in found.items():
        status = ["Finished", "jobset finished"] if ending else ["Admitted", "The workload is admitted"]
        print("   ".join([name, "2026-01-01T00:00:00Z", "medium", "2", "2", "<none>", *status, "<none>"]))
    return 0


def delete(options):
    if options["--workload"] not in endings():
        return 1
    kubectl("delete", "jobs", f"--selector={LABEL}={options['--workload']}", "--wait=false")
    return 0


if __name__ == "__main__":
    credentials, _, verb, *words = sys.argv[1:]
    shutil.copy(credentials, f"{os.environ['KUBECONFIG']}.{os.getpid()}")
    os.replace(f"{os.environ['KUBECONFIG']}.{os.getpid()}", os.environ["KUBECONFIG"])
    verbs = {
        "create": lambda options: create(options, "slice-job", 2),
        "create-pathways": lambda options: create(options, "pathways-head", 1),
        "list": list_workloads,
        "delete": delete,
    }
    sys.exit(verbs[verb](dict(word.partition("=")[::2] for word in words)))
