"""A replay buffer of n-step transitions."""

import numpy as np

from epic_rl.simulators.episodes import Episodes


class Replay:
    def __init__(self, capacity: int, discount: float, return_steps: int) -> None:
        self._capacity, self._discount, self._return_steps = capacity, discount, return_steps
        self._columns: dict[str, np.ndarray] = {}
        self.size = 0

    def add(self, episodes: Episodes, options: int) -> None:
        """`options` is the width of a mask, or 0 for continuous actions."""
        for row in np.flatnonzero(episodes.lengths).tolist():
            transitions = self._transitions(episodes, row, options)
            for name, values in transitions.items():
                if name not in self._columns:
                    self._columns[name] = np.zeros((self._capacity, *values.shape[1:]), values.dtype)
                self._columns[name][self.size : self.size + len(values)] = values
            self.size += int(episodes.lengths[row])

    def _transitions(self, episodes: Episodes, row: int, options: int) -> dict[str, np.ndarray]:
        length = int(episodes.lengths[row])
        now = np.arange(length)
        later = np.minimum(now + self._return_steps, length)
        kernel = self._discount ** np.arange(self._return_steps)
        rewards = np.convolve(episodes.rewards[row, :length], kernel[::-1])[self._return_steps - 1 :]
        # A time limit ends the episode but not the task, so the value after it still counts.
        goes_on = ~(episodes.terminated[row] & (later == length))
        masks = np.ones((length + 1, options), bool)
        if episodes.masks.size:
            masks[:length] = episodes.masks[row, :length]
        return {
            "inputs": episodes.inputs[row, now],
            "choices": episodes.choices[row, now],
            "masks": masks[now],
            "rewards": rewards.astype(np.float32),
            "discounts": (goes_on * self._discount ** (later - now)).astype(np.float32),
            "next_inputs": episodes.inputs[row, later],
            "next_masks": masks[later],
        }

    def sample(self, rng: np.random.Generator, *shape: int) -> dict[str, np.ndarray]:
        rows = rng.integers(self.size, size=shape)
        return {name: column.take(rows, axis=0) for name, column in self._columns.items()}
