"""Imports point one way."""

import ast

from helpers import ROOT

LAYERS = [
    {"cpus", "errors", "logs", "printing"},
    {"config", "backend"},
    {"geometry"},
    {"ellipses", "imaging"},
    {"losses", "io"},
    {"fitting"},
    {"edges", "labels"},
    {"data"},
    {"nn"},
    {"model"},
    {"detection", "viz"},
    {"batch"},
    {"detector"},
    {"evaluation", "analysis"},
    {"training"},
    {"labeller"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def test_no_module_imports_from_its_own_layer_or_above():
    for path in (ROOT / "ellipsefit").rglob("*.py"):
        importer = path.relative_to(ROOT / "ellipsefit").with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    package, *parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                    if package == "ellipsefit":
                        imported = parts[0]
                        assert imported == importer or RANK[imported] < RANK[importer], f"{path} imports {imported}"
