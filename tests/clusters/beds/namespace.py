"""A network namespace with loopback only, for servers that must not be reachable from outside."""

import contextlib
import os
import shlex
import subprocess
from pathlib import Path

import psutil

from tests.clusters.harness import until
from tests.support import require_program, unavailable


class Namespace:
    """Servers run inside. Clients reach them through wrappers in `bin`, which also list each call."""

    def __init__(self, folder, hidden=(), hostname=None):
        """Inside, each `hidden` subfolder is a file system of its own, so neither side sees the other's."""
        self.folder = Path(folder)
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        self.servers = {}
        self.variables = {}
        nsenter, unshare, ip = map(require_program, ("nsenter", "unshare", "ip"))
        as_root = [] if os.getuid() == 0 else ["--map-root-user"]
        # Slurm's name look-ups fail where 127.0.0.1 is the only address.
        hold = f"{ip} link set lo up && {ip} addr add 127.0.0.2/8 dev lo && echo up && exec cat"
        mount = ["--mount"] if hidden else []
        uts = ["--uts"] if hostname else []
        if hostname:
            hold = f"{require_program('hostname')} {hostname} && {hold}"
        for name in hidden:
            (self.folder / name).mkdir()
            hold = f"mount -t tmpfs -o mode=755 none {self.folder / name} && {hold}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.holder = subprocess.Popen(
            [unshare, "--net", *mount, *uts, *as_root, "sh", "-c", hold], text=True, **pipes
        )
        if (said := self.holder.stdout.readline().strip()) != "up":
            unavailable(f"cannot make a network namespace: {said}")
        user = ["--user", "--preserve-credentials"] if as_root else []
        self.enter_network = [nsenter, f"--target={self.holder.pid}", "--net", *user]
        self.enter = [*self.enter_network, *mount, *uts]
        self._plain_path = os.environ["PATH"]

    @property
    def env(self):
        """What a client outside needs."""
        return {**self.variables, "PATH": f"{self.bin}{os.pathsep}{self._plain_path}"}

    def wrap(self, *programs):
        for program in programs:
            command = shlex.join([*self.enter, require_program(program)])
            log = shlex.quote(str(self.folder / "calls"))
            (self.bin / program).write_text(f'#!/bin/sh\necho "{program} $*" >> {log}\nexec {command} "$@"\n')
            (self.bin / program).chmod(0o755)

    @contextlib.contextmanager
    def before(self, program, line):
        """Each call of a wrapped program first runs this line of sh."""
        plain = (self.bin / program).read_text()
        (self.bin / program).write_text(plain.replace("\nexec ", f"\n{line}\nexec "))
        try:
            yield
        finally:
            (self.bin / program).write_text(plain)

    def calls(self, program):
        """Those that came through the wrappers."""
        file = self.folder / "calls"
        lines = file.read_text().splitlines() if file.exists() else []
        return [line for line in lines if line.startswith(f"{program} ")]

    def forget_calls(self):
        (self.folder / "calls").unlink(missing_ok=True)

    def attempt(self, *argv, stdin=""):
        options = {"cwd": self.folder, "env": self._inner_env(), "capture_output": True, "text": True}
        return subprocess.run([*self.enter, *map(str, argv)], input=stdin, timeout=180, **options)

    def run(self, *argv, stdin=""):
        done = self.attempt(*argv, stdin=stdin)
        assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    def wait_until_works(self, *argv):
        def works():
            for name, server in self.servers.items():
                assert server.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
            return self.attempt(*argv).returncode == 0

        until(works)

    def serve(self, name, *argv):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.servers[name] = subprocess.Popen(
                [*self.enter, *map(str, argv)],
                cwd=self.folder,
                env=self._inner_env(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def processes(self, name):
        """The live processes of this name inside, including those that have left their parent."""
        network = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        found = []
        for process in psutil.process_iter(["name"]):
            if process.info["name"] != name:
                continue
            with contextlib.suppress(OSError):  # It has ended, or is another user's.
                if os.readlink(f"/proc/{process.pid}/ns/net") == network:
                    found.append(process)
        return found

    def stop(self, name):
        server = self.servers.pop(name)
        server.terminate()
        server.wait(60)

    def close(self):
        for server in reversed(self.servers.values()):
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in psutil.Process(server.pid).children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            server.kill()
            server.wait()
        self.holder.communicate()

    def _inner_env(self):
        return {**os.environ, **self.variables, "PATH": self._plain_path}
