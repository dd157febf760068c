"""Whatever MuJoCo warns of breaks the episode, on every simulator."""

from pathlib import Path

import mishaps
import mujoco
import numpy as np
import pytest
from helpers import SEEDS, policies_of

from epic_rl.config.resolution import resolve
from epic_rl.envs.contract import BrokenEpisodeError, CheckedCalls
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.rollout import play_marking_faults
from epic_rl.rollouts.simulators import local_simulator, training_simulator

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

HORIZON = 4
FAULTS = {
    "none": "",
    "blow-up": "unstable",
    "bad control": "unstable",
    "no room for contacts": "arena memory",
}
ROBOT = {"task": mishaps.Press, "model": "press.xml"}
SOURCES = {
    "robot": ROBOT,
    "environment": {"factory": mishaps.PressEnv},
    "silenced environment": {"factory": mishaps.SilencedPressEnv},
    "vector": {"vector": mishaps.in_one_process},
    "silenced vector": {"vector": mishaps.silenced_in_one_process},
    "subprocesses": {"vector": mishaps.in_subprocesses},
}


def player(source, in_training):
    Path("press.xml").write_text(mishaps.XML)
    config = resolve(
        {"family": source | {"horizon": HORIZON, "parameters": {"kind": {"choice": [0, 1]}}}}, {}
    )[0]
    family = load_family(config.family)
    posterior = initial_posterior(config.policy.build(*family.any_spaces()), 0)
    simulator = local_simulator(family)
    if in_training:
        simulator = training_simulator(family, simulator, 0)

    def play(kinds):
        specs = [EpisodeSpec(Task(index, {"kind": kind}), SEEDS) for index, kind in enumerate(kinds)]
        return play_marking_faults(simulator, policies_of(posterior, len(specs)), specs)

    return play


@pytest.mark.parametrize("in_training", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_a_warning_breaks_the_episode_and_what_came_before_is_kept(source, in_training):
    play = player(SOURCES[source], in_training)
    for kind, name in enumerate(mishaps.KINDS):
        played = play([kind])
        steps = mishaps.SOUND_STEPS if FAULTS[name] else HORIZON
        assert bool(played.faults[0]) == bool(FAULTS[name]), name
        assert FAULTS[name] in played.faults[0]
        assert played.returns.tolist() == [-steps]
        assert played.total_costs.tolist() == [steps / 2]
        assert not played.terminated.any()


def test_a_robots_batch_breaks_only_the_lanes_that_were_warned_of():
    kinds = [0, 1, 0, 2, 3, 0]
    batch, alone = (player(ROBOT, in_training)(kinds) for in_training in (True, False))
    assert [bool(fault) for fault in batch.faults] == [bool(kind) for kind in kinds]
    assert batch.faults.tolist() == alone.faults.tolist()
    assert batch.lengths.tolist() == alone.lengths.tolist()


@pytest.mark.parametrize("rule", ["reward", "cost", "observe"])
def test_a_robots_number_that_is_not_finite_breaks_the_episode_alike(rule):
    def spoilt(self, data):
        numbers = np.array(getattr(mishaps.Press, rule)(self, data))
        numbers[(data.task["kind"] == 0.5) & (self.steps == 2)] = np.nan
        return numbers

    source = ROBOT | {"task": type("Spoilt", (mishaps.Press,), {rule: spoilt})}
    batch, alone = (player(source, in_training)([0, 0.5]) for in_training in (True, False))
    assert [bool(fault) for fault in batch.faults] == [False, True]
    assert batch.faults.tolist() == alone.faults.tolist()
    assert batch.returns.tolist() == alone.returns.tolist()


def test_loading_a_dated_file_breaks_nothing_and_the_users_handler_still_hears():
    class Reloading(mishaps.PressEnv):
        def reset(self, *, seed=None, options=None):
            mujoco.MjModel.from_xml_string(mishaps.XML.replace("<size", '<compiler settotalmass="1"/><size'))
            return super().reset(seed=seed)

    heard = []
    mujoco.set_mju_user_warning(heard.append)
    try:
        calls = CheckedCalls(Reloading(kind=1))
        calls.reset(seed=0)
        for _ in range(mishaps.SOUND_STEPS):
            calls.step(0)
        with pytest.raises(BrokenEpisodeError, match="unstable"):
            calls.step(0)
        assert mujoco.get_mju_user_warning() == heard.append
    finally:
        mujoco.set_mju_user_warning(None)
    assert ["deprecated" in warning for warning in heard] == [True, False]
