"""A real Slurm with four nodes on this machine: a1 and a2 in the partition a100, h1 and h2 in h100."""

import contextlib
import os
import socket
import tempfile
import time
import warnings

from tests.clusters.beds.namespace import Namespace
from tests.clusters.harness import until
from tests.support import require_program

NODES = {"a1": "a100", "a2": "a100", "h1": "h100", "h2": "h100"}

CONFIG = """
ClusterName=bed
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=1000,bf_interval=1
Prolog={folder}/prolog
KillWait=2
MessageTimeout=5
MinJobAge={min_job_age}
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
{nodes}
PartitionName=a100 Nodes=a[1-2] MaxTime=6:00:00 Default=YES
PartitionName=h100 Nodes=h[1-2] MaxTime=6:00:00
PartitionName=short Nodes=h[1-2] MaxTime=10
PartitionName=whole Nodes=h[1-2] OverSubscribe=EXCLUSIVE
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
"""
DATABASE = """
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


class SlurmBed(Namespace):
    _log_offset = 0

    def start(self, accounting, min_job_age):
        for program in ("munged", "slurmctld", "slurmd", *(["slurmdbd", "mariadbd"] if accounting else [])):
            require_program(program)
        self.wrap("sbatch", "squeue", "sacct", "scancel", "sinfo")
        folder = self.folder
        folder.chmod(0o755)
        self.variables["SLURM_CONF"] = str(folder / "slurm.conf")
        self._configure(accounting, min_job_age)
        self._write_private("munge.key", os.urandom(64).hex())
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.serve("munged", "munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        self.wait_until_works("munge", "--no-input", f"--socket={folder}/munge.socket")
        if accounting:
            self._start_accounting()
        self.start_controller()
        for node in NODES:
            self.serve(node, "slurmd", "-D", "-N", node)
        self._wait_until_idle()

    def _configure(self, accounting, min_job_age):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        nodes = "\n".join(
            f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={7000 + n} CPUs=16 Gres=gpu:{gpu}:8"
            for n, (node, gpu) in enumerate(NODES.items())
        )
        text = CONFIG + (ACCOUNTING if accounting else "")
        (folder / "slurm.conf").write_text(text.format(**locals()))
        (folder / "prolog").write_text(f"#!/bin/sh\n! rm {folder}/fail-prolog\n")
        (folder / "prolog").chmod(0o755)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        for number in range(8):
            (folder / f"gpu{number}").touch()
        gres = (
            f"NodeName={node} Name=gpu Type={gpu} File={folder}/gpu[0-7]\n" for node, gpu in NODES.items()
        )
        (folder / "gres.conf").write_text("".join(gres))

    def _start_accounting(self):
        common = ["--no-defaults", "--user=root", f"--datadir={self.folder}/db", "--innodb-log-file-size=8M"]
        self.run("mariadb-install-db", *common, "--skip-test-db", "--auth-root-authentication-method=normal")
        socket_file = f"--socket={self.folder}/db.socket"
        self.serve(
            "db", "mariadbd", *common, socket_file, "--bind-address=127.0.0.1", "--innodb-flush-method=nosync"
        )
        self.wait_until_works("mariadb", "--no-defaults", "--user=root", socket_file, "--execute=select 1")
        self._write_private("slurmdbd.conf", DATABASE.format(folder=self.folder))
        self.serve("slurmdbd", "slurmdbd", "-D")
        self.wait_until_works("sacctmgr", "list", "cluster")

    def _write_private(self, name, text):
        (self.folder / name).touch(0o600)
        (self.folder / name).write_text(text)

    def start_controller(self):
        self.serve("slurmctld", "slurmctld", "-D")
        self.wait_until_works("sinfo")

    def jobs(self, fields="%j %T", states="all"):
        return self.run("squeue", "--noheader", f"--states={states}", f"--format={fields}").splitlines()

    def queue(self):
        return self.run("squeue", "--noheader", "--format=%j %T").splitlines()

    def occupy(self, partition, nodes="a1,a2"):
        """Fills the nodes with someone else's job, and returns its id."""
        options = [f"--partition={partition}", f"--nodelist={nodes}", "--exclusive", "--output=/dev/null"]
        number = self.run("sbatch", "--parsable", "--job-name=other", *options, "--wrap=sleep 600")
        until(lambda: number in self.jobs("%A", states="RUNNING"))
        return number

    def set_down(self, node):
        self.run("scontrol", "update", f"nodename={node}", "state=down", "reason=test")

    def fail_prolog_once(self):
        """Fails the next prolog, on whichever node it runs."""
        (self.folder / "fail-prolog").touch()

    def drained_nodes(self):
        return self.run(
            "sinfo", "--noheader", "--Node", "--partition=urgent", "--states=drain", "--format=%N"
        ).split()

    def reset(self):
        if "slurmctld" not in self.servers:
            self.start_controller()
        (self.folder / "fail-prolog").unlink(missing_ok=True)
        self.run("scancel", "--me")
        # A node that was set down looks idle while its steps are still reporting their end. If the next test
        # stops the controller then, they hang, and a minute later Slurm drains the node ("Kill task failed").
        until(lambda: not self.processes("slurmstepd"))
        self._wait_until_idle()
        self.forget_calls()

    def new_controller_log(self):
        """What the controller has logged since the last call."""
        with (self.folder / "slurmctld.log").open("rb") as log:
            log.seek(self._log_offset)
            new = log.read()
        self._log_offset += len(new)
        return new.decode(errors="replace")

    def _wait_until_idle(self):
        began = time.monotonic()

        def is_idle():
            nonlocal began
            rows = self.run("sinfo", "--noheader", "--Node", "--partition=urgent", "--format=%N %T %E")
            busy = [row.split(maxsplit=2) for row in rows.splitlines() if row.split()[1] != "idle"]
            is_stuck = time.monotonic() > began + 20
            for node, state, reason in busy:
                if is_stuck:  # rare, on a loaded machine; it must not spoil the tests that follow
                    warnings.warn(f"Slurm left {node} {state} ({reason}); resetting it", stacklevel=1)
                    self.set_down(node)
                    began = time.monotonic()
                if is_stuck or state.startswith(("down", "drained")):
                    self.run("scontrol", "update", f"nodename={node}", "state=resume")
            return not busy and not self.queue()

        until(is_idle)


@contextlib.contextmanager
def slurm_bed(accounting=False, min_job_age=3600):
    # Not under pytest's folders: munged wants every folder above its socket open to all.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        bed = SlurmBed(folder)
        try:
            bed.start(accounting, min_job_age)
            yield bed
            bed.reset()  # a job's processes would outlive the daemons
        finally:
            bed.close()
