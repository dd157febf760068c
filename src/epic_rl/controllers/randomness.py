"""Keeping a controller's randomness apart from the environment's, though they share a process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import mtrand

from epic_rl.envs.generators import Generator, global_generators

# To swap NumPy's global bit generator is 200 times quicker than to copy its state.
_NUMPYS_BITS = Generator(mtrand.get_bit_generator, mtrand.set_bit_generator, np.random.seed)


class OwnRandomness:
    """The controller draws from the process's generators as if it had them to itself.

    Its noise then follows the episode's seed, and it can neither seed nor use up an environment's.
    `held` are generators of its own, which are only seeded.
    """

    def __init__(self, held: Sequence[Generator] = ()) -> None:
        self._shared = global_generators() | {"numpy.random": _NUMPYS_BITS}
        self._held = held
        self._own = self._states() | {"numpy.random": np.random.MT19937(0)}

    def seed(self, seed: int) -> None:
        with self.in_use():
            for place, generator in enumerate([*self._shared.values(), *self._held]):
                generator.seed((seed + place) % 2**32)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        outside = self._swap(self._own)
        try:
            yield
        finally:
            self._own = self._swap(outside)

    def _states(self) -> dict[str, Any]:
        return {name: generator.get_state() for name, generator in self._shared.items()}

    def _swap(self, states: dict[str, Any]) -> dict[str, Any]:
        previous = self._states()
        for name, generator in self._shared.items():
            generator.set_state(states[name])
        return previous
