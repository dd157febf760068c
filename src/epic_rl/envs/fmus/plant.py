"""The rules of an FMU's task, as users write them."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np


class Plant:
    """What the controller of an FMU sets, observes and earns.

    Subclass it, write `reward`, and name it as `family.task`. Each episode gets a new instance, so it may
    keep state. `values` maps each name in `inputs` and `outputs` to its value at the end of the step.

    Attributes:
        inputs: The FMU's variables that make up an action, each with its lowest and highest value.
        outputs: The FMU's variables that the rules read. By default they are the observation.
        step_size: The seconds in one step. By default, that of the FMU's default experiment.
    """

    inputs: ClassVar[Mapping[str, tuple[float, float]]] = {}
    outputs: ClassVar[Sequence[str]] = ()
    step_size: ClassVar[float | None] = None

    def start(self, rng: np.random.Generator) -> Mapping[str, float]:
        """The start values to give the FMU for one episode, by name. By default it keeps its own.

        Args:
            rng: The only source of randomness to use.
        """
        return {}

    def state_of(self, observation: np.ndarray) -> Mapping[str, float] | None:
        """The start values behind a logged observation. Write it for `calibrate`.

        Args:
            observation: As `observe` gives it.
        """
        return None

    def observe(self, values: Mapping[str, float]) -> Sequence[float]:
        """The observation.

        Args:
            values: The inputs and outputs.
        """
        return [values[name] for name in self.outputs]

    def reward(self, values: Mapping[str, float]) -> float:
        """The step's reward.

        Args:
            values: The inputs and outputs.
        """
        raise NotImplementedError("a task needs a reward method")

    def cost(self, values: Mapping[str, float]) -> float | None:
        """A number for a requirement to limit. By default there is none.

        Args:
            values: The inputs and outputs.
        """
        return None

    def terminated(self, values: Mapping[str, float]) -> bool:
        """Whether the episode ends here. By default it does not.

        Args:
            values: The inputs and outputs.
        """
        return False
