"""A real Kubernetes control plane, with a stand-in for the kubelets of four nodes."""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

from tests.clusters.beds.namespace import Namespace
from tests.clusters.harness import until
from tests.support import require_program

SERVER = "https://127.0.0.1:6443"


class KubernetesBed(Namespace):
    def start(self):
        for program in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "openssl"):
            require_program(program)
        self.wrap("kubectl")
        self._write_credentials()
        self.variables = {"KUBECONFIG": f"{self.folder}/kubeconfig", "KUBECACHEDIR": f"{self.folder}/cache"}
        self.serve("etcd", "etcd", "--data-dir=etcd")
        self.serve(
            "apiserver",
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
            *(
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--token-auth-file=tokens.csv",
            ),
            *("--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--authorization-mode=RBAC"),
            *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
            *(f"--service-account-issuer={SERVER}", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--kubelet-certificate-authority=cert.pem", "--kubelet-preferred-address-types=InternalIP"),
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
        )
        self.wait_until_works("kubectl", "get", "--raw=/readyz")
        alone = ("--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false")
        self.serve("controllers", "kube-controller-manager", *alone, "--controllers=job,garbagecollector")
        self.serve("scheduler", "kube-scheduler", *alone)
        self.serve("kubelet", sys.executable, Path(__file__).with_name("kubelet.py"), SERVER)
        self.wait_until_works("kubectl", "get", "node", "h2")

    def _write_credentials(self):
        self.run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bed"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"),
        )
        token = os.urandom(16).hex()
        (self.folder / "tokens.csv").write_text(f"{token},tests,tests,system:masters\n")
        server = {"server": SERVER, "certificate-authority": f"{self.folder}/cert.pem"}
        config = {
            "current-context": "bed",
            "clusters": [{"name": "bed", "cluster": server}],
            "users": [{"name": "bed", "user": {"token": token}}],
            "contexts": [{"name": "bed", "context": {"cluster": "bed", "user": "bed"}}],
        }
        (self.folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))

    def add_image(self, name, folder):
        """A pod with this image starts in this folder. Any other image cannot be pulled."""
        file = self.folder / "images.json"
        known = json.loads(file.read_text()) if file.exists() else {}
        file.write_text(json.dumps({**known, name: str(folder)}))

    def get(self, kinds):
        return json.loads(self.run("kubectl", "get", kinds, "--output=json"))["items"]

    def queue(self):
        items = self.get("jobs,pods,services")
        return [item["metadata"]["name"] for item in items if item["metadata"]["name"] != "kubernetes"]

    def evict(self, pod):
        body = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        self.run(
            "kubectl",
            "create",
            f"--raw=/api/v1/namespaces/default/pods/{pod}/eviction",
            "-f",
            "-",
            stdin=body,
        )

    def reset(self):
        self.run("kubectl", "delete", "jobs,secrets", "--all", "--wait=false")
        until(lambda: not self.queue())
        self.forget_calls()


@contextlib.contextmanager
def kubernetes_bed():
    with tempfile.TemporaryDirectory(prefix="kubernetes-") as folder:
        bed = KubernetesBed(folder)
        try:
            bed.start()
            yield bed
        finally:
            bed.close()
