"""The learned history: its step, its replay in an update, and which learners train it."""

import numpy as np
import pytest
from helpers import SEEDS, policies_of, trained_blocks, trainer_of
from scipy.special import expit

import epic_rl
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.nn.gru import GRUCell
from epic_rl.rollouts.rollout import play_unbroken
from epic_rl.rollouts.simulators import simulator_for

SMALL = {"policy.history": "gru", "policy.gru_units": 4, "family.horizon": 20}


def test_a_step_is_the_textbook_one():
    gru, rng = GRUCell(inputs=2, units=1), np.random.default_rng(0)
    matrix, sensed, state = rng.normal(size=(4, 3)), rng.normal(size=2), np.array([0.3])
    drive, echo = sensed @ matrix[:2] + matrix[3], state * matrix[2]
    keep, reset = expit(drive[:2] + echo[:2])
    expected = keep * state + (1 - keep) * np.tanh(drive[2] + reset * echo[2])
    assert gru.step(np, gru.unpack(matrix.ravel()), sensed, state) == pytest.approx(expected)


def test_a_replay_gives_the_states_that_were_played_even_across_the_episodes_end():
    trainer = trainer_of("halfcheetah-gravity", SMALL)
    world = trainer.learner.posterior
    policies, spec = policies_of(world), EpisodeSpec(trainer.family.stream.task(SEEDS, 0), SEEDS)
    inputs = world.normaliser.apply(
        np, play_unbroken(simulator_for(trainer.family, 0), policies, [spec]).inputs
    )
    steps = np.arange(13, 45) % 20
    observations, hidden = inputs[:, steps, :-4], inputs[:, 12, -4:]
    replayed = world.model.network.unroll(np, policies.weights, observations, hidden, steps[None])
    assert np.abs(inputs[..., -4:]).max() > 0.1
    np.testing.assert_allclose(replayed, inputs[:, steps], atol=1e-5)


@pytest.mark.parametrize("method", ["epic", "epicg"])
@pytest.mark.learns
@pytest.mark.slow
def test_the_world_policy_trains_its_gru(method):
    settings = {"train.method": method, "train.tasks": 4, "train.memory": 2, "learner.prior_weight": 0}
    trainer = trainer_of("cartpole-uniform", SMALL | settings | {"measures.probes": 0})
    before = trainer.learner.posterior
    trained_blocks(trainer)
    own = slice(before.model.network.body.size, None)
    assert np.mean(trainer.learner.posterior.weights.mean[own] != before.weights.mean[own]) > 0.9


@pytest.mark.slow
def test_sac_adapts_the_network_and_leaves_the_gru():
    epic_rl.train(
        "cartpole-uniform",
        method="epicg",
        tasks=2,
        memory=2,
        settings=SMALL
        | {
            "certificate.tasks": 2,
            "certificate.snapshots": [],
            "measures.probes": 0,
            "learner.prior_weight": 0,
        },
        out="source",
    )
    settings = {"adapt.trial_share": 0, "certificate.tasks": 2}
    epic_rl.adapt("source", method="sac", steps=200, settings=settings, out="adapted")
    source, adapted = (epic_rl.load(run)._posterior for run in ("source", "adapted"))
    changed, body = adapted.weights.mean != source.draw(0), source.model.network.body.size
    assert changed[:body].any()
    assert not changed[body:].any()


def test_a_method_that_cannot_train_it_says_so():
    with pytest.raises(epic_rl.InputError, match="cannot train a GRU"):
        epic_rl.train("cartpole-uniform", method="ewc", settings=SMALL)
