"""The package's shape: its layers, its public names, and the reference page."""

import ast
from pathlib import Path

import epic_rl
from epic_rl.learners.registry import METHODS
from epic_rl.runs.config import resolve

PACKAGE = Path(epic_rl.__file__).parent
FOUNDATION = ["errors", "limits", "seeding", "schema", "sheets", "summary_rows", "compiling"]
LAYERS = [
    *FOUNDATION,
    "guarantees",
    "tasks",
    "policies",
    "simulators",
    "learners",
    "lifetime",
    "runs",
    "reports",
    "exports",
    "api",
    "studies",
    "cli",
]


def test_a_layer_imports_only_from_those_before_it():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if layer.startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("epic_rl."):
                assert node.module.split(".")[1] in LAYERS[: LAYERS.index(layer) + 1], (path, node.module)


def test_the_reference_names_every_export_and_setting():
    docs = Path(__file__).parent.parent / "docs"
    reference, settings = ((docs / name).read_text() for name in ("reference.md", "settings.md"))
    for name in epic_rl.__all__:
        assert getattr(epic_rl, name).__doc__
        assert f"`{name}" in reference
    for method in METHODS:
        for section in resolve("cartpole-uniform", {"train.method": method})[0].sections.values():
            assert not [key for key, _ in section if f"`{key}`" not in settings]
