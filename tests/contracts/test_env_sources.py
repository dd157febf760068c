"""What every `EnvSource` must do."""

from contextlib import closing
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np
import pytest
from helpers import SUPPORT
from sliders import MODEL

from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.sources.resolution import source_for

# Each source's settings, with an argument and a value of it that changes an episode.
SOURCES = {
    "id": ({"env": "Pendulum-v1"}, "g", 3.0),
    "factory": ({"factory": "toys:Slider", "search_path": str(SUPPORT)}, "gain", 3.0),
    "vector": ({"vector": "sliders:batch", "search_path": str(SUPPORT)}, "gain", 3.0),
    "own robot": ({"task": "sliders:Slide", "model": "slide.xml", "search_path": str(SUPPORT)}, "goal", 3.0),
    "built-in CartPole": ({"base": "cartpole-uniform"}, "cart_mass", 3.0),
    "built-in lander": ({"base": "lunarlander-uniform"}, "main_engine_power", 3.0),
    "built-in robot": ({"base": "hopper-gravity"}, "gravity_scale", 0.5),
}


@pytest.fixture(params=SOURCES)
def case(request):
    settings, name, value = SOURCES[request.param]
    if "model" in settings:
        Path(settings["model"]).write_text(MODEL)
        settings = settings | {"model": str(Path(settings["model"]).resolve())}
    return source_for(FamilySettings(**settings)), {name: value}


def episode(env):
    with closing(env):
        env.action_space.seed(0)
        numbers = [env.reset(seed=0)[0]]
        for _ in range(5):
            observation, reward, *_ = env.step(env.action_space.sample())
            numbers += [observation, reward]
    return np.concatenate([np.ravel(each) for each in numbers])


def test_an_argument_of_its_signature_changes_an_episode_and_its_default_does_not(case):
    source, arguments = case
    defaults = {name: source.signature().defaults[name] for name in arguments}
    nominal = episode(source.make({}))
    assert np.array_equal(episode(source.make(defaults)), nominal)
    assert not np.array_equal(episode(source.make(arguments)), nominal)


def test_each_environment_is_new_and_has_no_time_limit(case):
    source, arguments = case
    env = source.make(arguments)
    assert env.unwrapped is not source.make({}).unwrapped
    assert np.array_equal(episode(env), episode(source.make(arguments)))
    while isinstance(env, gymnasium.Wrapper):
        assert not isinstance(env, gymnasium.wrappers.TimeLimit)
        env = env.env


def test_a_pickled_copy_plays_the_same(case):
    source, arguments = case
    copy = cloudpickle.loads(cloudpickle.dumps(source))
    assert np.array_equal(episode(copy.make(arguments)), episode(source.make(arguments)))


def test_a_batch_has_the_spaces_of_one_environment(case):
    source, arguments = case
    env = source.make(arguments)
    batch = source.make_batch(arguments, size=3)
    assert (batch is None) == isinstance(env.unwrapped, gymnasium.Env)
    if batch is not None:
        assert batch.num_envs == 3
        assert batch.single_observation_space == env.observation_space
        assert batch.single_action_space == env.action_space


def test_it_names_its_model_and_any_code_that_is_not_built_in(case, request):
    source, _ = case
    kind = request.node.callspec.params["case"]
    assert [file.name for file in source.files()] == (["slide.xml"] if kind == "own robot" else [])
    assert callable(source.code()) != kind.startswith("built-in")
