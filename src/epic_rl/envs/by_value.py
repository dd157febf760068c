"""Sending the user's objects to another process as they are now, and not as their files define them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import cloudpickle

from epic_rl.user_code.imports import is_users_module


@contextmanager
def users_modules_by_value() -> Iterator[None]:
    """Otherwise a worker would import each anew, and miss what the caller has changed in it since."""
    names = {name for name in list(sys.modules) if is_users_module(name)}
    modules = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value()]
    modules = [module for module in modules if sys.modules.get(module.__name__) is module]
    modules = list({module.__name__: module for module in modules}.values())
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
