"""A real sshd before a real Slurm. The cluster cannot see the launcher's folder, nor the launcher its own."""

import contextlib
import os
import shlex
import shutil
import signal
import tempfile
from pathlib import Path

import psutil

from tests.clusters.beds.slurm import SlurmBed
from tests.support import require_program, unavailable

PORT = 2222  # inside the namespace
SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
LogLevel VERBOSE
SetEnv HOME={remote}/home
"""
CLIENT = """
Host stranger
  IdentityFile {folder}/host_key
Host unknown
  UserKnownHostsFile /dev/null
Host behind
  ProxyJump login
Host shared
  ControlPath {folder}/shared.socket
Host counted
  ProxyCommand bash -c 'exec 3<>/dev/tcp/%h/%p; cat <&3 & tee {folder}/sent >&3; kill $!'
Host login behind shared counted unknown
  IdentityFile {folder}/key
Host *
  HostName 127.0.0.1
  Port {port}
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {folder}/known_hosts
  GlobalKnownHostsFile /dev/null
"""
# As at many sites: a greeting from every shell, and Slurm and Python only for a login.
BASHRC = "echo 'Welcome to the cluster'\n"
PROFILE = """
printf 'Your quota is 3%% full'
export PATH={bin}:{path} SLURM_CONF={folder}/slurm.conf SCRATCH={remote}/scratch SQUEUE_PARTITION=urgent
export OPENBLAS_NUM_THREADS=1
"""


class SshBed(SlurmBed):
    """`checkouts` is empty for the servers. `remote` is a file system that only they have."""

    def __init__(self, folder):
        super().__init__(folder, hidden=("checkouts", "remote"))
        self.checkouts, self.remote = self.folder / "checkouts", self.folder / "remote"
        self.client_bin = self.folder / "client-bin"
        self.sshd = require_program("sshd")

    @property
    def env(self):
        return {"PATH": f"{self.client_bin}{os.pathsep}{self._plain_path}"}

    @property
    def inside(self):
        """The way to `remote` for a test."""
        return Path(f"/proc/{self.holder.pid}/root{self.remote}")

    def start_ssh(self):
        folder, values = self.folder, {"folder": self.folder, "remote": self.remote, "port": PORT}
        for key in ("key", "host_key"):
            self.run(require_program("ssh-keygen"), "-q", "-ted25519", "-N", "", f"-f{folder}/{key}")
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{PORT} {(folder / 'host_key.pub').read_text()}")
        (folder / "sshd_config").write_text(SERVER.format(**values))
        (folder / "ssh_config").write_text(CLIENT.format(**values))
        (self.inside / "home").mkdir()
        (self.inside / "home/.bashrc").write_text(BASHRC)
        profile = PROFILE.format(bin=self.bin, path=self._plain_path, **values)
        (self.inside / "home/.bash_profile").write_text(profile)
        self.client_bin.mkdir()
        ssh = shlex.join([*self.enter_network, require_program("ssh"), "-F", str(folder / "ssh_config")])
        (self.client_bin / "ssh").write_text(f'#!/bin/sh\necho "ssh $*" >> {folder}/calls\nexec {ssh} "$@"\n')
        (self.client_bin / "ssh").chmod(0o755)
        self.run("sh", "-c", "mount -t tmpfs none /run && mkdir /run/sshd")
        self.start_sshd()

    def start_sshd(self):
        self.serve("sshd", self.sshd, "-D", "-e", "-f", self.folder / "sshd_config")
        self.wait_until_works("bash", "-c", f": </dev/tcp/127.0.0.1/{PORT}")

    def drop_connections(self):
        for process in psutil.Process(self.servers["sshd"].pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name().startswith("sshd"):
                    process.kill()

    def stop_sshd(self):
        self.servers["sshd"].send_signal(signal.SIGSTOP)  # so that it takes no connection meanwhile
        self.drop_connections()
        self.servers["sshd"].kill()
        self.servers.pop("sshd").wait()

    @property
    def sshd_log(self):
        return (self.folder / "sshd.log").read_text()

    @property
    def logins(self):
        return self.sshd_log.count("Accepted publickey")

    @property
    def bytes_sent(self):
        """By the last connection to the host `counted`."""
        return (self.folder / "sent").stat().st_size

    def reset(self):
        if "sshd" not in self.servers:
            self.start_sshd()
        super().reset()
        (self.folder / "sshd.log").write_text("")
        shutil.rmtree(self.inside / "scratch", ignore_errors=True)


@contextlib.contextmanager
def ssh_bed():
    if os.getuid():
        unavailable("the private sshd needs root")
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        bed = SshBed(folder)
        try:
            bed.start(accounting=False, min_job_age=3600)
            bed.start_ssh()
            yield bed
            bed.reset()
        finally:
            bed.close()
