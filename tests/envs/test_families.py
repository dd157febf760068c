"""The built-in families against stock Gymnasium, and the batched simulators against both."""

import pickle
from contextlib import closing

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.envs.box2d import lunar_lander
from gymnasium.utils.env_checker import check_env
from helpers import SEEDS, policies_of, trainer_of, untrained

import epic_rl
from epic_rl.envs.builtin import FAMILIES
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.rollout import play_marking_faults
from epic_rl.rollouts.simulators import opener, simulator_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STOCK = {
    "cartpole": ("CartPole-v1", {}),
    "lander": ("LunarLander-v3", {}),
    "halfcheetah": ("HalfCheetah-v5", {}),
    "hopper": ("Hopper-v5", {}),
    "walker": ("Walker2d-v5", {}),
    "swimmer": ("Swimmer-v5", {"ctrl_cost_weight": 0.5e-4}),
    "ant": ("Ant-v5", {}),
    "humanoid": ("Humanoid-v5", {}),
}

# Families that differ only in their distributions play the same environment.
ENVIRONMENTS = list({(each.environment.name, each.reward): name for name, each in FAMILIES.items()}.values())
VARIED = list({(each.environment.name, *each.parameters): name for name, each in FAMILIES.items()}.values())


def ours(name, **task):
    return gymnasium.make(f"epic_rl:epic/{name}-v0", **task)


def stock(name):
    env_id, arguments = STOCK[FAMILIES[name].environment.name]
    return gymnasium.make(env_id, **arguments)


def trajectory(env, seed=0, actions=None):
    """Observations, rewards and the ending, under the given actions or else seeded random ones."""
    env.action_space.seed(seed)
    observations, rewards, terminated = [env.reset(seed=seed)[0]], [], False
    for action in [env.action_space.sample() for _ in range(80)] if actions is None else actions:
        observation, reward, terminated, _, _ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        if terminated:
            break
    return np.array(observations), np.array(rewards), terminated


def assert_same(first, second, tolerance=1e-6):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)


def assert_simulator_matches(name, task, reference, settings=None):
    trainer = trainer_of(name, {"family.horizon": 60} | (settings or {}))
    world = untrained(reference, action_std=1.0)
    # Its neighbour in the batch has other parameters, which must not leak.
    specs = [EpisodeSpec(trainer.family.stream.task(SEEDS, 5), SEEDS), EpisodeSpec(Task(0, task), SEEDS)]
    with closing(simulator_for(trainer.family, workers=2)) as simulator:
        episodes = play_marking_faults(simulator, policies_of(world, 2), specs)
    length = episodes.lengths[1]
    actions = [world.model.codec.decode(choice) for choice in episodes.actions[1, :length]]
    batched = episodes.inputs[1, : length + 1], episodes.rewards[1, :length], episodes.terminated[1]
    assert_same(batched, trajectory(reference, specs[1].randomness()[0], actions), 1e-4)
    assert episodes.terminated[1] or length == 60


def test_there_are_18():
    assert len(epic_rl.families()["families"]) == 18
    for name, family in FAMILIES.items():
        assert ours(name).spec.max_episode_steps == family.horizon


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_passes_gymnasiums_checks(name):
    check_env(ours(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_nominal_task_is_the_stock_environment(name):
    env, reference = ours(name), stock(name)
    assert (env.observation_space, env.action_space) == (reference.observation_space, reference.action_space)
    for seed in range(2):
        observations, rewards, ended = trajectory(reference, seed)
        if "goal" in name:
            rewards = np.exp(-np.abs(observations[1:, 0]))
        assert_same(trajectory(env, seed), (observations, rewards, ended))


@pytest.mark.parametrize("name", VARIED)
@pytest.mark.slow
def test_batched_simulator_agrees_with_the_environment(name):
    task = trainer_of(name).family.stream.task(SEEDS, 1).parameters
    assert_simulator_matches(name, task, ours(name, **task))


@pytest.mark.parametrize("task", [{}, {"cart_mass": 3.0, "pole_mass": 0.4, "pole_length": 0.35}])
def test_cartpole_simulator_is_stock_gymnasium_set_by_hand(task):
    reference = stock("cartpole-uniform")
    if task:
        cart = reference.unwrapped
        cart.masscart, cart.masspole, cart.length, cart.total_mass, cart.polemass_length = (
            3,
            0.4,
            0.35,
            3.4,
            0.14,
        )
    assert_simulator_matches("cartpole-uniform", task, reference)


@pytest.mark.parametrize("scale", [1.0, 0.6])
@pytest.mark.parametrize("robot", ["halfcheetah", "hopper", "walker"])
def test_robot_simulator_is_stock_gymnasium_set_by_hand(robot, scale):
    reference = stock(f"{robot}-gravity")
    reference.unwrapped.model.opt.gravity[2] = -9.81 * scale
    assert_simulator_matches(f"{robot}-gravity", {"gravity_scale": scale}, reference)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [(name, parameter) for name in VARIED for parameter in FAMILIES[name].parameters],
)
def test_each_parameter_alone_changes_the_outcome(name, parameter):
    nominal = FAMILIES[name].environment.parameters[parameter].nominal
    changed = ours(name, **{parameter: 1.3 * nominal or 0.7})
    with pytest.raises(AssertionError):
        assert_same(trajectory(changed), trajectory(ours(name)))


@pytest.mark.parametrize(
    ("robot", "scale", "masses"),
    [
        ("halfcheetah", 0.5, [5.154, 2.926, 3.009, 2.076, 0.341, 0.285, 0.210]),
        ("halfcheetah", 1.0, [6.250, 1.544, 1.587, 1.095, 1.438, 1.201, 0.885]),
        ("halfcheetah", 1.5, [6.082, 0.758, 0.780, 0.538, 2.384, 1.991, 1.466]),
        ("hopper", 0.5, [0.851, 0.949, 0.662, 1.216]),
        ("hopper", 1.0, [3.665, 4.058, 2.781, 5.316]),
        ("hopper", 1.5, [8.836, 9.719, 6.560, 12.978]),
        ("walker", 0.5, [0.851, 0.949, 0.662, 0.679, 4.058, 2.781, 3.167]),
        ("walker", 1.0, [3.665, 4.058, 2.781, 3.167, 4.058, 2.781, 3.167]),
        ("walker", 1.5, [8.836, 9.719, 6.560, 8.143, 4.058, 2.781, 3.167]),
    ],
)
def test_body_masses(robot, scale, masses):
    env = ours(f"{robot}-bodyparts", **dict.fromkeys(FAMILIES[f"{robot}-bodyparts"].parameters, scale))
    np.testing.assert_allclose(env.unwrapped.model.body_mass[1:], masses, atol=6e-4)


def test_a_resized_body_equals_a_model_compiled_from_edited_xml():
    model = ours("hopper-bodyparts", leg_scale=1.5).unwrapped.model
    with open(stock("hopper-bodyparts").unwrapped.fullpath) as file:  # noqa: PTH123
        expected = mujoco.MjModel.from_xml_string(file.read().replace('size="0.04 0.25"', 'size="0.06 0.25"'))
    for field in ("body_mass", "body_inertia", "geom_rbound", "geom_aabb", "dof_invweight0"):
        np.testing.assert_allclose(getattr(model, field), getattr(expected, field))


@pytest.mark.parametrize("name", ["ant-direction", "humanoid-direction"])
@pytest.mark.learns
def test_contact_forces_are_felt(name):
    trainer = trainer_of(name, {"family.horizon": 40})
    episodes = play_marking_faults(
        simulator_for(trainer.family), policies_of(untrained(ours(name))), [EpisodeSpec(Task(0, {}), SEEDS)]
    )
    assert np.abs(episodes.inputs[0, :, -78:]).max() > 0.5


def test_direction_turns_the_forward_reward():
    east, north, west = (trajectory(ours("swimmer-uniform", direction=a)) for a in (0, np.pi / 2, np.pi))
    env = stock("swimmer-uniform")
    trajectory(env)
    start = np.random.default_rng(0).uniform(-0.1, 0.1, 5)
    cost = (east[1] + west[1]) / 2
    assert (north[1] - cost).sum() * env.unwrapped.dt == pytest.approx(env.unwrapped.data.qpos[1] - start[1])


def test_a_landers_engines_are_its_own(monkeypatch):
    weak = ours("lunarlander-uniform", main_engine_power=5.0)
    weak_flight = trajectory(weak)
    assert_same(trajectory(ours("lunarlander-uniform")), trajectory(stock("lunarlander-uniform")))
    assert_same(trajectory(pickle.loads(pickle.dumps(weak.unwrapped))), weak_flight)
    monkeypatch.setattr(lunar_lander, "MAIN_ENGINE_POWER", 5.0)
    assert_same(trajectory(stock("lunarlander-uniform")), weak_flight)


@pytest.mark.parametrize(
    "task", [{"cart_mass": -1}, {"cart_mas": 1}, {"goal": float("nan")}, {"reward": "x"}]
)
def test_an_impossible_task_is_refused(task):
    with pytest.raises(epic_rl.InputError, match=next(iter(task))):
        ours("cartpole-uniform", **task)


def test_an_unstable_robot_is_a_fault_and_not_a_quiet_restart():
    trainer = trainer_of("hopper-gravity", {"family.horizon": 5})
    spec = EpisodeSpec(Task(0, {"gravity_scale": 1e14}), SEEDS)
    for simulator in (simulator_for(trainer.family), GymnasiumSimulator(opener(trainer.family), 5)):
        assert (
            "unstable"
            in play_marking_faults(simulator, policies_of(trainer.learner.posterior), [spec]).faults[0]
        )
