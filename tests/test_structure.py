"""Each public class has a name of its own, and no modules import each other."""

import ast
import graphlib
from collections import defaultdict

from tests.support import REPO

TREES = {
    ".".join(path.relative_to(REPO).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in (REPO / "ci_gen").rglob("*.py")
}


def test_no_two_public_classes_share_a_name():
    modules_of = defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                modules_of[node.name].append(module)
    assert len(modules_of) > 100
    assert {name: modules for name, modules in modules_of.items() if len(modules) > 1} == {}


def test_there_is_no_import_cycle_even_inside_functions_or_for_types():
    imports = defaultdict(set)
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    imports[module].add(submodule if submodule in TREES else node.module)
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100
