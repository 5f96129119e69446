"""Installs a scheduler plug-in for one test, through a real entry point."""

import contextlib
import sys

from ci_gen.base import plugins
from ci_gen.clusters.registry import cluster_type_or_placeholder
from tests.support import write_files


def _forget():
    plugins._entry_points.cache_clear()
    cluster_type_or_placeholder.cache_clear()
    sys.modules.pop("toy_plugin", None)


@contextlib.contextmanager
def plugin_installer(folder, monkeypatch):
    """Yields a function that installs the type `toy`, given the Python expression for its ClusterType."""

    def install(expression="TOY"):
        files = {
            "toy_plugin.py": f"from tests.clusters.toy_scheduler import *\nTYPE = {expression}",
            "toy_package-1.dist-info/METADATA": "Name: toy-package\nVersion: 1",
            "toy_package-1.dist-info/entry_points.txt": "[ci_gen.clusters]\ntoy = toy_plugin:TYPE",
        }
        write_files(folder, files)
        monkeypatch.syspath_prepend(folder)
        _forget()

    try:
        yield install
    finally:
        _forget()
