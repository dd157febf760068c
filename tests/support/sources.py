"""Runs to adapt from."""

from unittest.mock import patch

from helpers import IN_PROCESS

import epic_rl
from epic_rl.methods.epicg import Epicg


def untrained_run(family, settings=None, **options):
    """Its one update is left out, since compiling that would take most of a test's time."""
    brief = IN_PROCESS | {"measures.probes": 0, "certificate.tasks": 1, "train.draws": 1}
    with patch.object(Epicg, "update", return_value={}):
        return epic_rl.train(family, method="epicg", tasks=1, settings=brief | (settings or {}), **options)[
            "run"
        ]
