"""Files that a module names in its text, for where the audit hook cannot see it open them."""

import ast
import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Libraries in C, C++ or Rust open these, which raises no audit event.
_NATIVE = (".xml", ".mjcf", ".mjb", ".urdf", ".sdf", ".fmu", ".onnx", ".safetensors", ".h5", ".hdf5", ".pt")
_FOLDER_DEPTH = 3
_LONGEST_NAME = 255
_DEFINITIONS = ast.FunctionDef | ast.ClassDef


def files_named_in(module: Path, at_import: bool = False) -> list[Path]:
    """Models that its strings name. With `at_import`, any file that is named outside its functions.

    A name is looked for beside the module, in the working folder, and in folders that other strings name.
    """
    try:
        statements = _definitions(ast.parse(module.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return []
    patterns = {pattern for node in statements for pattern in _patterns(node, in_functions=not at_import)}
    names = [pattern for pattern in patterns if at_import or pattern.lower().endswith(_NATIVE)]
    if not names:
        return []
    folders = {module.parent, module.parent.parent, Path.cwd()}
    for _ in range(_FOLDER_DEPTH):
        named = (path for folder in folders for each in patterns for path in _matches(folder, each))
        folders |= {path for path in named if path.is_dir()}
    found = (path for folder in folders for name in names for path in _matches(folder, name))
    return sorted({path for path in found if path.is_file()})


def _definitions(tree: ast.Module) -> list[ast.stmt]:
    """The statements up to the last class or function. What follows in a script uses them."""
    ends = [index + 1 for index, node in enumerate(tree.body) if isinstance(node, _DEFINITIONS)]
    is_script = any(isinstance(node, ast.Name) and node.id == "epic_rl" for node in ast.walk(tree))
    statements = tree.body[: max(ends, default=0)] if is_script else tree.body
    return [node for node in statements if not _is_main_guard(node)]


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)


def _patterns(node: ast.AST, in_functions: bool) -> Iterator[str]:
    """Its strings as glob patterns. The blanks of a formatted string match anything in a model's name."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield glob.escape(node.value)
    elif isinstance(node, ast.JoinedStr):
        parts = [glob.escape(str(p.value)) if isinstance(p, ast.Constant) else "*" for p in node.values]
        # A blank at the start is a folder, as in f"{HERE}/robot.xml".
        pattern = "".join(parts).removeprefix("*/")
        if "*" not in pattern or pattern.lower().endswith(_NATIVE):
            yield pattern
    elif in_functions or not isinstance(node, ast.FunctionDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _patterns(child, in_functions)


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    if pattern.strip("./") and len(pattern) <= _LONGEST_NAME:
        with suppress(OSError, ValueError):
            for name in glob.glob(pattern, root_dir=folder):  # noqa: PTH207 (a pattern may be absolute)
                yield Path(os.path.normpath(folder / name))
