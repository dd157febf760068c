"""A policy that reads the reward is never given a made-up one."""

import pytest
import toys

import epic_rl

READERS = [
    ("epic", {"policy.history": True}),
    ("epic", {"policy.history": "gru"}),
    ("epic-adaptive", {}),
]
OTHERS = [("epic", {}), ("epic-adaptive", {"policy.infer": False})]


def actor(kind, method, settings):
    agent = epic_rl.Lifelong(toys.UNIT, toys.UNIT, method=method, settings=settings)
    return agent if kind == "agent" else agent.world.mean()


@pytest.mark.parametrize("kind", ["policy", "agent"])
@pytest.mark.parametrize(("method", "settings"), READERS)
def test_only_an_episodes_first_step_may_lack_it(kind, method, settings):
    forgetful = actor(kind, method, settings)
    careful = actor(kind, method, settings)
    for same_task in (False, True):
        assert forgetful.act([0.5]) == careful.act([0.5], reward=7.0)
        with pytest.raises(epic_rl.InputError, match=r"reward=reward\), or call reset\(\)"):
            forgetful.act([0.2])
        # The refused call has changed nothing, and a reward of 0 is a reward.
        assert forgetful.act([0.2], reward=0.0) == careful.act([0.2], reward=0.0)
        forgetful.reset(same_task=same_task)
        careful.reset(same_task=same_task)


@pytest.mark.parametrize("kind", ["policy", "agent"])
@pytest.mark.parametrize(("method", "settings"), OTHERS)
def test_a_policy_that_does_not_read_it_needs_none(kind, method, settings):
    without = actor(kind, method, settings)
    given = actor(kind, method, settings)
    for _ in range(3):
        assert without.act([0.5]) == given.act([0.5], reward=7.0)
