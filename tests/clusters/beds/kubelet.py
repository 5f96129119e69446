"""Stands in for the kubelet: runs each bound pod's container as a process, and serves its log.

As in a container, the process has a /tmp/ci-gen of its own, it alone gets SIGTERM, and all that it started
ends with it. Volumes are not mounted: every pod sees this machine's files.
"""

import base64
import contextlib
import datetime
import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

NODES = {"a1": "a100", "a2": "a100", "h1": "h100", "h2": "h100"}
PORT = 10250
PRIVATE_FOLDER = 'mkdir -p /tmp/ci-gen && mount -t tmpfs tmpfs /tmp/ci-gen && exec "$@"'

containers = {}
trust = ssl.create_default_context(cafile="cert.pem")
opener = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
)


def api(method, path, body=None):
    headers = {
        "Authorization": "Bearer " + Path("tokens.csv").read_text().partition(",")[0],
        "Content-Type": "application/strategic-merge-patch+json" if method == "PATCH" else "application/json",
    }
    data = body and json.dumps(body).encode()
    with opener.open(
        urllib.request.Request(f"{sys.argv[1]}/api/v1/{path}", data, headers, method=method)
    ) as reply:
        return json.load(reply)


def now():
    return datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


class Container:
    def __init__(self, pod, spec, folder):
        env = {"PATH": os.environ["PATH"], "OPENBLAS_NUM_THREADS": "1"}
        for variable in spec.get("env", ()):
            env[variable["name"]] = (
                expand(variable["value"], env) if "value" in variable else look_up(pod, variable)
            )
        command = [expand(word, env) for word in spec["command"]]
        isolate = ["unshare", "--mount-proc", "--pid", "--kill-child", "sh", "-c", PRIVATE_FOLDER, "sh"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen([*isolate, *command], cwd=folder, env=env, **pipes)
        self.lines = []
        self.is_signalled = False
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self):
        for line in self.process.stdout:
            self.lines.append(now().encode() + b" " + line)
        self.process.wait()

    def terminate(self):
        with contextlib.suppress(psutil.Error):
            for first in [] if self.is_signalled else psutil.Process(self.process.pid).children():
                first.terminate()
                self.is_signalled = True


def expand(text, env):
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text)


def look_up(pod, variable):
    source = variable["valueFrom"]
    if secret := source.get("secretKeyRef"):
        data = api("GET", f"namespaces/{pod['metadata']['namespace']}/secrets/{secret['name']}")["data"]
        return base64.b64decode(data[secret["key"]]).decode()
    path, _, key = source["fieldRef"]["fieldPath"].removesuffix("']").partition("['")
    part, field = path.split(".")
    return pod[part][field][key] if key else pod[part][field]


def sync(pod):
    meta, spec = pod["metadata"], pod["spec"]["containers"][0]
    path = f"namespaces/{meta['namespace']}/pods/{meta['name']}"
    container = containers.get(meta["name"])

    def report(phase, **state):
        status = {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": f"registry.invalid/trainer@sha256:{hashlib.sha256(spec['image'].encode()).hexdigest()}",
            "ready": False,
            "restartCount": 0,
        }
        api(
            "PATCH",
            f"{path}/status",
            {"status": {"phase": phase, "containerStatuses": [{**status, "state": state}]}},
        )

    if pod["status"]["phase"] in ("Succeeded", "Failed") or (
        container is None and "deletionTimestamp" in meta
    ):
        if container:
            container.process.kill()
        if "deletionTimestamp" in meta:
            api("DELETE", f"{path}?gracePeriodSeconds=0")
    elif container is None:
        if folder := json.loads(Path("images.json").read_text()).get(spec["image"].partition("@")[0]):
            containers[meta["name"]] = Container(pod, spec, folder)
            report("Running", running={})
        else:
            report("Pending", waiting={"reason": "ErrImagePull", "message": f"{spec['image']}: not found"})
    elif not container.reader.is_alive():
        code = container.process.returncode
        report("Failed" if code else "Succeeded", terminated={"exitCode": code, "finishedAt": now()})
    elif "deletionTimestamp" in meta:
        container.terminate()


class Logs(BaseHTTPRequestHandler):
    """Always follows, with timestamps. While the file `drop-logs` exists, it hangs up after what it has."""

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        container = containers[url.path.split("/")[3]]
        since = dict(urllib.parse.parse_qsl(url.query)).get("sinceTime", "").removesuffix("Z").encode()
        self.send_response(200)
        self.end_headers()
        sent, goes_on = 0, True
        while goes_on:
            goes_on = container.reader.is_alive() and not Path("drop-logs").exists()
            lines = container.lines[sent:]
            self.wfile.write(b"".join(line for line in lines if line >= since))
            sent += len(lines)
            time.sleep(0.05)


def main():
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Logs)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    room = {"cpu": "64", "memory": "512Gi", "pods": "100", "nvidia.com/gpu": "8"}
    for name, gpu in NODES.items():
        status = {
            "capacity": room,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}},
        }
        api("POST", "nodes", {"metadata": {"name": name, "labels": {"gpu": gpu}}, "status": status})
    while True:
        for pod in api("GET", "pods?fieldSelector=spec.nodeName!%3D")["items"]:
            with contextlib.suppress(urllib.error.HTTPError):  # the pod went meanwhile
                sync(pod)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
