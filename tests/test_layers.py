"""Imports point one way."""

import ast
import graphlib
from pathlib import Path

import jaxhier

LAYERS = [
    "escapes",
    "errors",
    "limits",
    "progress",
    "data",
    "numerics",
    "models",
    "solvers",
    "summaries",
    "runtime",
    "posteriors",
    "analysis",
    "report",
    "app",
]
ROOT = Path(jaxhier.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if not path.name.startswith("__") or path.parent != ROOT
}


def imported(path):
    """Wherever in the file they stand, and whether or not only for types."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxhier."):
            module = node.module.removeprefix("jaxhier.")
            yield from (inner if (inner := f"{module}.{name.name}") in FILES else module for name in node.names)


def test_each_layer_imports_only_those_before_it():
    layer = {name: LAYERS.index(name.partition(".")[0]) for name in FILES}
    backward = [(name, other) for name, path in FILES.items() for other in imported(path) if layer[other] > layer[name]]
    assert backward == []


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({name: set(imported(path)) for name, path in FILES.items()}).static_order()
    assert set(order) == set(FILES)
