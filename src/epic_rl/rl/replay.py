"""A replay buffer of n-step transitions."""

import numpy as np

from epic_rl.rollouts.trajectory import Trajectory


class Replay:
    def __init__(self, capacity: int, discount: float, return_steps: int) -> None:
        self._capacity, self._discount, self._return_steps = capacity, discount, return_steps
        self._columns: dict[str, np.ndarray] = {}
        self.size = 0

    def add(self, batch: Trajectory, options: int) -> None:
        """`options` is the width of a mask, or 0 for continuous actions."""
        inputs = batch.inputs
        for row in np.flatnonzero(batch.lengths).tolist():
            transitions = self._transitions(batch, inputs[row], row, options)
            for name, values in transitions.items():
                if name not in self._columns:
                    self._columns[name] = np.zeros((self._capacity, *values.shape[1:]), values.dtype)
                self._columns[name][self.size : self.size + len(values)] = values
            self.size += int(batch.lengths[row])

    def _transitions(
        self, batch: Trajectory, inputs: np.ndarray, row: int, options: int
    ) -> dict[str, np.ndarray]:
        length = int(batch.lengths[row])
        now = np.arange(length)
        later = np.minimum(now + self._return_steps, length)
        kernel = self._discount ** np.arange(self._return_steps)
        rewards = np.convolve(batch.rewards[row, :length], kernel[::-1])[self._return_steps - 1 :]
        # A time limit ends the episode but not the task, so the value after it still counts.
        goes_on = ~(batch.terminated[row] & (later == length))
        masks = np.ones((length + 1, options), bool)
        if batch.masks.size:
            masks[:length] = batch.masks[row, :length]
        return {
            "inputs": inputs[now],
            "actions": batch.actions[row, now],
            "masks": masks[now],
            "rewards": rewards.astype(np.float32),
            "discounts": (goes_on * self._discount ** (later - now)).astype(np.float32),
            "next_inputs": inputs[later],
            "next_masks": masks[later],
        }

    def sample(self, rng: np.random.Generator, *shape: int) -> dict[str, np.ndarray]:
        rows = rng.integers(self.size, size=shape)
        return {name: column.take(rows, axis=0) for name, column in self._columns.items()}
