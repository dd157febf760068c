"""The package's shape: its layers, its public names, and the reference page."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

from helpers import ROOT

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.methods import METHODS

PACKAGE = Path(epic_rl.__file__).parent
DOCS = ROOT / "docs"
LAYERS = """
    errors limits seeding schema labels csv_reader summary_rows label_columns files.migrations.tables
    compiling progress user_code processes certificates envs nn policies controllers rollouts rl methods
    files config evaluation training adaptation storage step_logs calibration reports exports api
    studies cli
""".split()  # noqa: SIM905


def imports():
    """What each module imports of the package, at any depth."""
    paths = {".".join(p.relative_to(PACKAGE).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}
    graph = {}
    for name, path in paths.items():
        named = [
            f"{node.module}.{alias.name}".removeprefix("epic_rl.")
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("epic_rl")
            for alias in node.names
        ]
        graph[name] = {each if each in paths else each.rpartition(".")[0] for each in named}
    return {name: found for name, found in graph.items() if not name.startswith("__")}


def test_a_layer_imports_only_from_those_before_it():
    def rank(module):
        return LAYERS.index(module if module in LAYERS else module.split(".")[0])

    assert [
        (name, used) for name, found in imports().items() for used in found if rank(used) > rank(name)
    ] == []


def test_there_is_no_import_cycle():
    assert "nn.network" in TopologicalSorter(imports()).static_order()


def test_only_the_registry_names_a_method():
    names = set(METHODS) - {"epic"}  # that is also the command
    for path in PACKAGE.rglob("*.py"):
        texts = {
            node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
        }
        assert not texts & names or path == PACKAGE / "methods" / "__init__.py", path


def test_every_public_function_documents_its_arguments():
    exported = [getattr(epic_rl, name) for name in epic_rl.__all__]
    classes = (epic_rl.Lifelong, epic_rl.Plant, epic_rl.Policy, epic_rl.Robot, epic_rl.WorldPolicy)
    methods = [getattr(each, name) for each in classes for name in vars(each) if not name.startswith("_")]
    for function in [epic_rl.Lifelong, *filter(inspect.isroutine, exported + methods)]:
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert re.search(rf"^ +\**{name}: \S", function.__doc__, re.MULTILINE), (function, name)


def test_the_reference_names_every_export_and_setting():
    reference, settings = ((DOCS / name).read_text() for name in ("reference.md", "settings.md"))
    for name in epic_rl.__all__:
        assert getattr(epic_rl, name).__doc__
        assert f"`{name}" in reference
    for method in METHODS:
        for section in resolve("cartpole-uniform", {"train.method": method})[0].sections.values():
            assert not [key for key, _ in section if f"`{key}`" not in settings]


def test_every_link_in_the_manual_leads_somewhere():
    for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md", DOCS.parent / "benchmarks" / "README.md"]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings], (
                page
            )
