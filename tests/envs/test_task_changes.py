"""[family.changes]: tasks that are drawn anew within an episode."""

import gymnasium
import numpy as np
import pytest
from helpers import IN_PROCESS, built, trainer_of
from scipy import stats

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.effects import Effects
from epic_rl.envs.loading import load_family
from epic_rl.rollouts.simulators import simulator_for

SETTING = "[family.attributes]\nsetting = { uniform = [1, 2] }\n"
SIGN = "[family.attributes]\nsign = { choice = [-1, 1] }\n"
EVERY = "[family.changes]\nevery = 10\n"


def shown(env, seed, steps):
    first = env.reset(seed=seed)[0][0]
    return np.array([first, *(env.step(np.zeros(1, np.float32))[0][0] for _ in range(steps))])


def test_changes_come_at_the_stated_rate_from_the_stated_distribution_and_follow_the_seed(toy_family):
    env = built(toy_family("Dial", SETTING + EVERY, horizon=5000))
    settings = shown(env, seed=0, steps=5000)
    steps = np.flatnonzero(np.diff(settings))
    assert stats.binomtest(len(steps), 5000, 0.1).pvalue > 0.001
    assert np.std(np.diff(steps)) == pytest.approx(np.sqrt(90), rel=0.2)  # of a geometric distribution
    assert stats.kstest(settings[steps + 1], stats.uniform(1, 1).cdf).pvalue > 0.001
    assert np.array_equal(shown(env, seed=0, steps=100), settings[:101])
    assert not np.array_equal(shown(env, seed=1, steps=100), settings[:101])


def test_a_parameter_that_is_held_does_not_change(toy_family):
    family = load_family(resolve(toy_family("Dial", SETTING + EVERY, horizon=50), {})[0].family)
    env = family.with_fixed({"setting": 5}).env_factory.build({"setting": 5})
    assert set(shown(env, seed=0, steps=50)) == {5}


@pytest.mark.parametrize(
    "family",
    [
        {"base": "halfcheetah-gravity"},
        {"env": "HalfCheetah-v5", "physics": {"option.gravity": {"scale": {"uniform": [0.5, 1.5]}}}},
    ],
)
def test_a_robot_moves_as_the_stock_one_does_when_its_gravity_is_changed_by_hand(family):
    chosen = load_family(resolve({"family": family | {"changes": {"every": 5}}}, {})[0].family)
    task = chosen.stream.example_tasks()[0]
    (name,) = chosen.changing
    env = chosen.env_factory.build(task.parameters)
    stock = gymnasium.make("HalfCheetah-v5").unwrapped
    env.reset(seed=3)
    stock.reset(seed=3)
    stock.set_state(env.unwrapped.data.qpos, env.unwrapped.data.qvel)
    changes = chosen.stream.changes(task, 3)
    scales = {0: task.parameters} | dict(next(changes) for _ in range(20))
    for step in range(20):
        if step in scales:
            stock.model.opt.gravity[2] = -9.81 * scales[step][name]
        action = np.full(6, np.sin(step), np.float32)
        assert env.step(action)[0] == pytest.approx(stock.step(action)[0], abs=1e-7)


def test_a_longer_delay_holds_the_last_action_and_a_shorter_one_skips():
    space = gymnasium.spaces.Box(-9.0, 9.0, ())
    effects = Effects({"action_delay": 0}, space, space)
    effects.reset(0.0, seed=0)
    arrived = [effects.action(1), effects.action(2)]
    effects.change({"action_delay": 2})
    arrived += [effects.action(3), effects.action(4), effects.action(5)]
    effects.change({"action_delay": 1})
    assert [*arrived, effects.action(6)] == [1, 2, 2, 2, 3, 5]


def test_the_learner_is_given_the_code_of_each_step(toy_family):
    family = toy_family("Dial", SETTING + EVERY, horizon=40, return_range="[0, 40]")
    life = trainer_of(family, {"train.method": "epic-adaptive"})
    tasks = life.family.stream.example_tasks()
    batch = life.collect(tasks, simulator_for(life.family, workers=0))
    codes = batch.extras["task_by_step"][:, :-1, 0]
    assert np.corrcoef(codes.ravel(), batch.observations[:, 1:, 0].ravel())[0, 1] > 1 - 1e-6


@pytest.mark.learns
def test_a_policy_is_trained_and_certified_through_changes(toy_family):
    """One that kept to its first sign would return about 25, and the best returns about 37.5."""
    family = toy_family("Dial", SIGN + EVERY, horizon=40, return_range="[0, 40]")
    settings = IN_PROCESS | {"certificate.tasks": 100, "policy.hidden": [16], "learner.critic_hidden": [32]}
    result = epic_rl.train(family, method="epic-adaptive", tasks=120, settings=settings)
    certificate = result["certificates"]["heldout"]
    assert certificate["lower"] > 31
    assert "with sign drawn anew at random, every 10 steps on average" in certificate["statement"]


def test_a_change_that_the_environment_ignores_gets_no_certificate(toy_family):
    family = toy_family("Dial", SETTING.replace("setting", "start") + EVERY, 20, "[0, 20]")
    result = epic_rl.certify(lambda observation: np.zeros(1), family=family, tasks=5)
    assert "'start' is said to change within an episode" in result["certificates"]["heldout"]["reason"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("[family.parameters]\ngain = { uniform = [1, 2] }\n" + EVERY, "cannot change 'gain'"),
        (EVERY, "nothing to change"),
        (SETTING + EVERY + 'parameters = ["seting"]', "setting"),
        (SETTING + EVERY.replace("10", "0.5"), "equal to 1"),
        (SETTING + EVERY + '[policy]\ntask_inputs = ["setting"]', "changes without notice"),
    ],
)
def test_changes_that_cannot_be_made_are_refused(toy_family, extra, message):
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.train(toy_family("Dial", extra), tasks=1, settings=IN_PROCESS)


def test_a_margin_holds_its_quantity_for_the_whole_episode(toy_family):
    """A step pays (1 + sign) / 2. If the sign were drawn anew, any first value would pass."""
    extra = SIGN.replace("choice = [-1, 1]", "uniform = [0.5, 1]") + EVERY.replace("10", "1")
    family = toy_family("Dial", f"{extra}[requirement]\nreturn_at_least = 12", 20, "[0, 20]")
    found = epic_rl.margins(lambda observation: np.ones(1), family=family, vary=["sign"], tasks=60)
    assert 0.2 <= found["margins"]["sign"]["low"] < 0.7
