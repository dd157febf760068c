"""An exported C file, and the line in it that describes its step function and its origin."""

import hashlib
import json
import logging
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from epic_rl import limits
from epic_rl.controllers.compiled_c import CProgram, Interface, compiler_version, shared_library
from epic_rl.controllers.foreign import ForeignController
from epic_rl.envs.family import Family
from epic_rl.envs.spaces import require_supported
from epic_rl.errors import InputError
from epic_rl.files.archive import damage_reported
from epic_rl.files.origin import Origin

_log = logging.getLogger(__name__)
_LINE = re.compile(rb"/\* epic_rl\.export (\{.*?\})\s*\*/", re.DOTALL)


class Description(BaseModel):
    interface: Interface
    origin: Origin

    def comment(self) -> str:
        """No slash is left in it, so a user's text cannot end the comment."""
        text = json.dumps(self.model_dump()).replace("/", r"\u002f")
        return f"/* epic_rl.export {text} */"


class CFile(NamedTuple):
    name: str
    content: bytes
    sha256: str
    origin: Origin
    interface: Interface

    @property
    def runtime(self) -> str:
        return compiler_version()

    def controller(self, family: Family) -> ForeignController:
        """A step function that does not fit the family is refused."""
        spaces = family.any_spaces()
        require_supported(*spaces)
        if cause := self.interface.misfit(*spaces):
            raise InputError(f"{self.name} does not fit {family.name}: {cause}.")
        task_inputs = self.origin.task_inputs
        family.require_numeric(task_inputs)
        _log.info("Compiling %s, to run its code.", self.name)
        load = partial(
            CProgram, shared_library(self.name, self.content), self.interface, task_inputs, *spaces
        )
        inputs = tuple(name for name in self.interface.inputs if name != "observation")
        description = f"the C file {self.name} (SHA-256 {self.sha256[:12]}), as compiled on this machine"
        return ForeignController(load, spaces[1], inputs, description)


def read_c(path: Path) -> CFile:
    limits.require_file(path, limits.C_BYTES)
    content = path.read_bytes()
    if not (line := _LINE.search(content)):
        raise InputError(f"{path} lacks the comment that `epic export --c` writes first. Export it again.")
    with damage_reported(path):
        described = Description.model_validate_json(line[1])
    sha256 = hashlib.sha256(content).hexdigest()
    return CFile(path.name, content, sha256, described.origin, described.interface)
