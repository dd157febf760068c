"""Methods that are in no package: an object, or module:name.

Only training needs their code. Reading a stored run imports none of it.
"""

import sys
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ConfigDict

from epic_rl.errors import InputError, unknown
from epic_rl.methods.base import MethodSpec, Setup, method_named, policy_settings_of, require_method_spec
from epic_rl.schema import Section
from epic_rl.user_code.imports import holds, root_of
from epic_rl.user_code.names import LOCAL_MODULES, imported, module_of, name_of


def is_user_method(name: str) -> bool:
    return ":" in name


def canonical_name(name: str) -> str:
    """Python's names keep their case."""
    return name if is_user_method(name) else name.lower()


def method_settings(method: Any, folder: Path) -> dict[str, Any]:
    """What [train] stores for a method as the user gave it. A module or a file is looked for in `folder`."""
    if isinstance(method, MethodSpec):
        name = _name_of_object(method)
        module = module_of(name)
        root = None if module in LOCAL_MODULES else root_of(module)
    elif isinstance(method, str) and module_of(method):
        file = folder / module_of(method)
        name = f"{file.name}:{method.rpartition(':')[2]}"
        root = file.parent.resolve() if holds(file.parent.resolve(), file.name) else None
    else:
        return {"method": method}
    return {"method": name, "method_path": str(root)} if root else {"method": name}


def _name_of_object(method: MethodSpec) -> str:
    """By the module that made it, which Python lists before any module that imports it from there."""
    modules = sorted(sys.modules.copy().items(), key=lambda entry: entry[0] in LOCAL_MODULES)
    for module_name, module in modules:
        for name, value in getattr(module, "__dict__", {}).copy().items():
            if value is method and not name.startswith("_"):
                return f"{module_name}:{name}"
    return name_of(method)  # type: ignore[arg-type]


def imported_method(name: str, folder: str | None) -> MethodSpec:
    """Any method, by its name. For module:name, this runs the module's code."""
    if not is_user_method(name) or module_of(name) in LOCAL_MODULES:
        return loaded_method(name)
    module_name, _, attribute = name.rpartition(":")
    if not (module_name and attribute):
        raise InputError(f"train.method cannot be {name!r}: write it as 'module:name'.")
    members = vars(imported(module_name, folder, f"train.method {name!r}"))
    if attribute not in members:
        methods = [key for key, value in members.items() if isinstance(value, MethodSpec)]
        raise unknown(f"method in {module_name}", attribute, methods)
    return _checked(members[attribute], name)


def loaded_method(name: str) -> MethodSpec:
    """As `imported_method`, but module:name must be in a module that the program itself has imported."""
    if not is_user_method(name):
        return method_named(name)
    module_name, _, attribute = name.rpartition(":")
    method = getattr(sys.modules.get(module_name), "__dict__", {}).get(attribute)
    if method is None:
        raise InputError(
            f"The method {name} is not defined in this program. "
            "Pass it as method=, to epic_rl.resume or Lifelong.load."
        )
    return _checked(method, name)


def given_method(method: str | MethodSpec, folder: Path = Path()) -> MethodSpec:
    """From an object or any name, as the user gave it."""
    if isinstance(method, MethodSpec):
        return _checked(method, "that was given")
    train = method_settings(method, folder)
    return imported_method(canonical_name(str(train["method"])), train.get("method_path"))


def _checked(method: Any, name: str) -> MethodSpec:
    spec = require_method_spec(method, f"The method {name}")
    if spec.sequential or spec.adapts:
        raise InputError(
            f"The method {name} learns within a task, so certifying it needs its code. "
            "Install it as a package, with an entry point."
        )
    return spec


class UncheckedSettings(Section):
    """The [learner] section of a method whose code is not loaded."""

    model_config = ConfigDict(extra="allow")


def stored_method(name: str, policy_kind: Any) -> MethodSpec:
    """For a user's own, only enough to read its run's settings, and so to certify or adapt its policy."""
    if not is_user_method(name):
        return method_named(name)

    def refuse(setup: Setup) -> NoReturn:
        raise InputError(f"This needs the code of the method {name}. Use epic resume.")

    return MethodSpec(refuse, UncheckedSettings, policy=policy_settings_of(policy_kind), allows_lag=True)
