"""The Meta-World example, against that package's own scripted experts."""

import numpy as np
import pytest
from helpers import ROOT

from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family
from epic_rl.envs.phase_settings import settings_by_phase

experts = pytest.importorskip("metaworld.policies").ENV_POLICY_MAP
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def built(file, phase):
    config, _ = resolve(ROOT / "examples/continual-world" / file, {})
    factory = load_family(settings_by_phase(config.family)[phase]).env_factory
    return lambda: factory.build({"task": phase})


def expert_episode(env, task, seed):
    expert = experts[f"{task}-v3"]()
    observations = [env.reset(seed=seed)[0]]
    successes = []
    for _ in range(200):
        observation, _, _, _, info = env.step(np.clip(expert.get_action(observations[-1].copy()), -1, 1))
        observations.append(observation)
        successes.append(info["is_success"])
    return np.array(observations), successes


@pytest.mark.parametrize(("file", "task"), [("cw10.toml", "push"), ("quick10.toml", "window-open")])
def test_an_expert_succeeds_and_an_episode_depends_on_its_seed_alone(file, task):
    build = built(file, task)
    first, successes = expert_episode(build(), task, seed=0)
    assert (successes[0], successes[-1]) == (False, True)
    other, _ = expert_episode(build(), task, seed=1)
    assert not np.allclose(first[0, -3:], other[0, -3:])  # the goal
    assert np.array_equal(expert_episode(build(), task, seed=0)[0], first)
