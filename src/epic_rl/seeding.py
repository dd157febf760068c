"""Randomness as a pure function of (seed, purpose, task, episode).

No generator is carried from one episode to the next, so a resumed run, another
method or another number of workers sees the same numbers.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """Independent streams. Stored runs depend on these numbers."""

    TRAIN = 0
    HELDOUT = 1
    EVALUATE = 2
    CERTIFY = 3
    WINDOW = 4
    SAMPLE = 5
    CHECK = 6
    PILOT = 7
    ADAPT = 8
    MEASURE = 9
    INFERENCE = 10
    VALIDATION = 11
    MARGIN = 12
    FINE_MARGIN = 13


class Use(IntEnum):
    """What the numbers are for within a stream. Stored runs depend on these too."""

    TASK = 0
    WEIGHTS = 1
    EPISODE = 2
    UPDATE = 3
    INITIAL = 4
    ADAPTATION = 5


@dataclass(frozen=True)
class Seeds:
    seed: int
    purpose: Purpose
    # How many runs this one descends from. A policy that was trained on an episode's
    # noise must not be scored on that same noise, even if the seed is the same.
    generation: int = 0

    def rng(self, use: Use, task: int = 0, episode: int = 0) -> np.random.Generator:
        # Only the training tasks are shared, so that runs with one seed meet one stream.
        generation = 0 if use is Use.TASK and self.purpose is Purpose.TRAIN else self.generation
        key = (int(self.purpose), int(use), generation, task, episode)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
