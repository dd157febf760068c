"""From module:name, as settings hold it, to the user's function or class, and back."""

import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from uuid import uuid4

from epic_rl.errors import InputError, located, unknown
from epic_rl.user_code.imports import import_afresh

_log = logging.getLogger("epic_rl")

_GIVEN = "python_objects"  # a module that exists only in the process that was handed them
LOCAL_MODULES = ("__main__", _GIVEN)  # no other process can import these


def module_of(source: str) -> str:
    """The module in module:name, or "" if there is none."""
    return source.rpartition(":")[0].removesuffix(".py")


def name_of(given: Callable[..., Any]) -> str:
    """As module:name. An object that has no such name is given one, for this process."""
    module = getattr(given, "__module__", "")
    name = getattr(given, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is given:
        return f"{module}:{name}"
    holder = vars(sys.modules.setdefault(_GIVEN, ModuleType(_GIVEN)))
    name = next((key for key, value in holder.items() if value is given), f"object_{uuid4().hex[:8]}")
    holder[name] = given
    return f"{_GIVEN}:{name}"


def find_factory(factory: str, folder: str | None, key: str) -> Callable[..., Any]:
    """`key` is the setting that holds the name."""
    module_name, _, name = factory.partition(":")
    if not (module_name and name):
        raise InputError(f"{key} cannot be {factory!r}: write it as 'module:function'.")
    if module_name in LOCAL_MODULES:
        found = getattr(sys.modules.get(module_name), name, None)
        if not callable(found):
            remedy = f"Define {name} again in this program, or move" if module_name == "__main__" else "Move"
            raise InputError(
                f"{key} {factory!r} exists only in the Python program that gave it. {remedy} it to a module "
                "and give a family that names that, as with --family or --init."
            )
        return found
    module = imported(module_of(factory), folder, f"{key} {factory!r}")
    callables = {found: value for found, value in vars(module).items() if callable(value)}
    if name not in callables:
        raise InputError(f"{key}: {unknown(f'function in {module_name}', name, callables)}")
    return callables[name]


def imported(module: str, folder: str | None, key: str) -> ModuleType:
    _log.info("Importing %s, which runs its code.", key)
    try:
        found = import_afresh(module, folder)
    except (Exception, SystemExit) as error:
        place = "family.search_path" if key.startswith("family") else "its folder"
        raise InputError(
            f"{key} does not import: {located(error)}. "
            f"The module is looked for in {place} ({folder}) and on sys.path."
        ) from error
    _log.info("It is in %s.", getattr(found, "__file__", "no file"))
    return found
