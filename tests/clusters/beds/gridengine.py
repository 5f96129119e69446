"""A real Grid Engine with one node, named localhost, that has 16 slots and 8 of the resource `gpu`."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from tests.clusters.beds.namespace import Namespace
from tests.clusters.harness import until
from tests.support import require_program, unavailable, write_files

PROGRAMS = Path("/usr/lib/gridengine")
SHIPPED = Path("/usr/share/gridengine")
BOOTSTRAP = """\
admin_user none
default_domain none
ignore_fqdn true
spooling_method berkeleydb
spooling_lib libspoolb
spooling_params {folder}/spool/db
binary_path /usr/sbin
qmaster_spool_dir {folder}/spool/qmaster
security_mode none
listener_threads 2
worker_threads 2
scheduler_threads 1
"""


def with_values(text, **values):
    """One of Grid Engine's files of `name value` lines, with some of the values replaced."""
    lines = [line for line in text.splitlines() if line.partition(" ")[0] not in values]
    return "\n".join([*lines, *(f"{name} {value}" for name, value in values.items())]) + "\n"


class GridEngineBed(Namespace):
    def start(self):
        for program in ("sge_qmaster", "sge_execd"):
            require_program(program)
        self.wrap("qsub", "qstat", "qdel")
        self._create_cell()
        self.serve("qmaster", "sge_qmaster")
        self.wait_until_works("qconf", "-sh")
        self._configure()
        self.serve("execd", "sge_execd")
        until(lambda: "-NA-" not in self.run("qstat", "-f"))

    def finished_jobs(self):
        """Return the ids of the jobs that have run to their end, from Grid Engine's own accounting."""
        return set(re.findall(r"^jobnumber +(\d+)", self.run("qacct", "-j"), re.MULTILINE))

    def _create_cell(self):
        folder = self.folder
        self.variables = {
            "SGE_ROOT": str(folder),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
            "SGE_ND": "1",  # the daemons stay in the foreground
        }
        configuration = with_values(
            (SHIPPED / "default-configuration").read_text(),
            execd_spool_dir=folder / "spool/execd",
            mailer="/bin/true",
            login_shells="none",
            min_uid=0,
            min_gid=0,
            load_report_time="00:00:01",
            reporting_params="accounting=true reporting=false accounting_flush_time=00:00:00",
        )
        files = {
            "default/common/bootstrap": BOOTSTRAP.format(folder=folder),
            "default/common/act_qmaster": "localhost\n",
            "configuration": configuration,
        }
        write_files(folder, files)
        for name in ("db", "qmaster/job_scripts", "execd"):
            (folder / "spool" / name).mkdir(parents=True)

        self.run(PROGRAMS / "spoolinit", "berkeleydb", "libspoolb", folder / "spool/db", "init")
        defaults = PROGRAMS / "spooldefaults"
        self.run(defaults, "configuration", folder / "configuration")
        self.run(defaults, "complexes", SHIPPED / "util/resources/centry")
        self.run(defaults, "usersets", SHIPPED / "util/resources/usersets")
        self.run(defaults, "managers", "root")

    def _configure(self):
        self._qconf("-as", "localhost")
        self._load("-Mc", self._qconf("-sc") + "\ngpu gpu INT <= YES YES 0 0\n")
        quickly = {"schedule_interval": "0:0:1", "flush_submit_sec": 1, "flush_finish_sec": 1}
        self._load("-Msconf", with_values(self._qconf("-ssconf"), **quickly))
        queue = {"qname": "all.q", "hostlist": "localhost", "slots": 16, "complex_values": "gpu=8"}
        self._load("-Aq", with_values(self._qconf("-sq"), **queue, load_thresholds="NONE", pe_list="NONE"))

    def _qconf(self, *arguments):
        return self.run("qconf", *arguments)

    def _load(self, option, text):
        (self.folder / "object").write_text(text)
        self._qconf(option, self.folder / "object")


@contextlib.contextmanager
def gridengine_bed():
    if os.getuid() != 0:
        unavailable("Grid Engine needs root to start jobs")
    with tempfile.TemporaryDirectory(prefix="gridengine-") as folder:
        bed = GridEngineBed(folder, hostname="localhost")
        try:
            bed.start()
            yield bed
        finally:
            bed.close()
