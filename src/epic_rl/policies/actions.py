"""From a network's raw actions to valid actions, and from action masks to allowed logits."""

from typing import Any

import numpy as np
from gymnasium import spaces

from epic_rl.errors import InputError
from epic_rl.nn.distributions import Array, Categorical, DiagGaussian


class BoxActions:
    """Entries with two finite bounds are mapped onto them; the rest are only clipped."""

    def __init__(self, space: spaces.Box, squash: bool, centre: bool = False) -> None:
        self._space = space
        self.low = space.low.ravel().astype(float)
        self.high = space.high.ravel().astype(float)
        # Bounds near the largest float32 are Gymnasium's older way to write "unbounded".
        bounded = (self.low > -1e30) & (self.high < 1e30)
        low = np.where(bounded, self.low, -1.0)
        high = np.where(bounded, self.high, 1.0)
        self.middle = (high + low) / 2
        self.reach = (high - low) / 2
        if centre:
            # Around a middle at or past its one bound, an action is clipped and has no gradient.
            inside = np.minimum(np.maximum(0.0, self.low + 1), self.high - 1)
            self.middle = np.where(bounded, self.middle, inside)
        self.squashed = bounded & squash
        self.whole = not np.issubdtype(space.dtype, np.floating)
        self.distribution = DiagGaussian(len(low))
        # The usual case, and the general one costs a robot's step as much as a layer does.
        is_unit_vector = space.shape == low.shape and (self.low == -1).all() and (self.high == 1).all()
        self._tanh_is_enough = squash and is_unit_vector and space.dtype == np.float32

    def bounded(self, xp: Any, raw: Array) -> Array:
        unit = xp.where(self.squashed, xp.tanh(raw), raw)
        action = xp.minimum(xp.maximum(unit * self.reach + self.middle, self.low), self.high)
        return xp.rint(action) if self.whole else action

    def decode(self, raw: np.ndarray) -> Any:
        if self._tanh_is_enough:
            return np.tanh(raw).astype(np.float32, copy=False)
        action = self.bounded(np, raw)
        return action.astype(self._space.dtype).reshape(raw.shape[:-1] + self._space.shape)

    decode_rows = decode

    def allowed(self, mask: Any) -> np.ndarray:
        raise InputError("An action mask needs discrete actions, but the action space is a Box.")


class DiscreteActions:
    """Discrete, MultiDiscrete and MultiBinary spaces, as independent choices."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self._space = space
        if isinstance(space, spaces.MultiBinary):
            sizes = np.full(space.shape, 2)
            self.start = np.zeros(1, int)
        else:
            sizes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            self.start = np.ravel(space.start)
        self.distribution = Categorical(tuple(sizes.ravel().tolist()))
        self._first_logits = np.cumsum(self.distribution.sizes) - self.distribution.sizes

    def decode(self, raw: np.ndarray) -> Any:
        if isinstance(self._space, spaces.Discrete):
            return int(raw[0] + self.start[0])
        return (raw + self.start).astype(self._space.dtype).reshape(self._space.shape)

    def decode_rows(self, raw: np.ndarray) -> Any:
        return (raw + self.start).astype(self._space.dtype).reshape(len(raw), *(self._space.shape or ()))

    def allowed(self, mask: Any) -> np.ndarray:
        """Takes the mask of Gymnasium's `space.sample`, or a flag for each option in one row."""
        flags = _flat(mask)
        if isinstance(self._space, spaces.MultiBinary) and len(flags) == self.distribution.width:
            if flags.dtype == bool or not np.isin(flags, (0, 1, 2)).all():
                raise InputError(
                    "An action mask with an entry for each bit must use Gymnasium's code: "
                    "0 forces the bit off, 1 forces it on, and 2 leaves it free."
                )
            flags = np.stack([flags != 1, flags != 0], axis=-1).ravel()
        if len(flags) != self.distribution.outputs:
            raise InputError(
                f"The action mask has {len(flags)} entries, but {self._space} "
                f"has {self.distribution.outputs} options."
            )
        allowed = flags == 1
        if not (allowed | (flags == 0)).all():
            raise InputError(
                f"The action mask must be 1 for an allowed option and 0 for the rest, not {flags}."
            )
        if not np.logical_or.reduceat(allowed, self._first_logits).all():
            raise InputError("The action mask allows no action.")
        return allowed


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and mask:
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(mask)
