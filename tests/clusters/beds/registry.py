"""A registry on the loopback address that serves one image under any name."""

import contextlib
import datetime
import hashlib
import http.server
import io
import json
import tarfile
import threading

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class Registry(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.blobs = {}

    def publish(self, rootfs):
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w") as archive:
            archive.add(rootfs, ".")
        layer = self._add(layer.getvalue(), "layer.v1.tar")
        facts = {
            "architecture": "amd64",
            "os": "linux",
            "created": datetime.datetime.now(datetime.timezone.utc).isoformat(),
        }
        config = self._add(
            json.dumps(facts | {"rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}).encode(),
            "config.v1+json",
        )
        self.image_id = config["digest"]
        self.manifest = json.dumps(
            {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]}
        ).encode()

    def _add(self, content, kind):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.blobs[digest] = content
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(content)}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.blobs.get(self.path.rpartition("/")[2], b"{}")
        if "/manifests/" in self.path:
            content = self.server.manifest
        self.send_response(200)
        self.send_header("Content-Type", MANIFEST)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def registry(podman_folder):
    """The Podman in that folder may use it without TLS."""
    with Registry() as server:
        (podman_folder / "registries.conf").write_text(
            f'[[registry]]\nlocation = "{server.address}"\ninsecure = true\n'
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
