"""An image of static bash and BusyBox, and a Podman with a store of its own. Neither needs a registry."""

import shutil
import subprocess

from tests.support import require_program, unavailable

IMAGE = "localhost/trainer:1"


def make_image(folder):
    for name in ("bin", "dev", "etc", "opt", "proc", "root", "sys", "tmp", "var/tmp"):
        (folder / name).mkdir(parents=True)
    shutil.copy(require_program("bash-static"), folder / "bin/bash")
    busybox = shutil.copy(require_program("busybox"), folder / "bin")
    for name in subprocess.check_output([busybox, "--list"], text=True).split():
        if not (folder / "bin" / name).exists():
            (folder / "bin" / name).symlink_to("busybox")
    (folder / "etc/in-image").touch()
    return folder


class Podman:
    def __init__(self, folder):
        require_program("runc")
        options = (
            f"--runtime=runc --root={folder}/root --runroot={folder}/run --tmpdir={folder}/tmp "
            "--storage-driver=vfs --cgroup-manager=cgroupfs --events-backend=none"
        )
        # The default limits are more than a machine that is itself a container may grant.
        (folder / "containers.conf").write_text(
            '[containers]\ndefault_ulimits=["nofile=1024:1024", "nproc=1024:1024"]\n[engine]\npull_policy="never"\n'
        )
        (folder / "registries.conf").touch()
        self.bin = folder / "bin"
        self.bin.mkdir()
        podman = require_program("podman")
        (self.bin / "podman").write_text(
            f"#!/bin/sh\nexport CONTAINERS_REGISTRIES_CONF={folder}/registries.conf\n"
            f'CONTAINERS_CONF={folder}/containers.conf exec {podman} {options} "$@"\n'
        )
        (self.bin / "podman").chmod(0o755)
        shutil.make_archive(folder / "image", "tar", make_image(folder / "rootfs"))
        try:
            self.run("import", folder / "image.tar", IMAGE)
        except subprocess.CalledProcessError as error:
            unavailable(f"Podman does not run here: {error}")

    def run(self, *arguments):
        return subprocess.check_output([self.bin / "podman", *arguments], text=True)

    def containers(self):
        return self.run("ps", "--all", "--quiet").split()
