"""epic-adaptive with a penalty on large actions.

epic train examples/tank.toml --method examples/effort_penalty.py:METHOD --set learner.effort_weight=0.5
"""

import jax.numpy as jnp
from pydantic import Field

import epic_rl


class Settings(epic_rl.Section):
    """These join the built-in method's [learner] section."""

    effort_weight: float = Field(0.1, ge=0)


def effort(minibatch):
    """The mean square of the actions, with their bounds at ±1."""
    actions = jnp.tanh(minibatch.outputs)
    return minibatch.settings.effort_weight * jnp.mean(actions**2)


METHOD = epic_rl.extend("epic-adaptive", penalty=effort, settings=Settings)

# The same penalty on PPO's update.
ON_POLICY = epic_rl.extend("epic", penalty=effort, settings=Settings)

if __name__ == "__main__":
    result = epic_rl.train("hopper-gravity", method=METHOD, settings={"learner.effort_weight": 0.5})
    print(result["heldout_return"])
