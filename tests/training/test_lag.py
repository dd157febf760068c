"""train.lag: the next block is played while the last is learned from."""

from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import BRIEF, IN_PROCESS, REPEATABLE, column, contents, interrupted, trainer_of

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.methods.base import UpdateContext
from epic_rl.rollouts.simulators import simulator_for

LAGGED = {"train.lag": 1, "measures.probes": 0, "policy.hidden": [8], "learner.critic_hidden": [8]}
SMALL = IN_PROCESS | LAGGED | {"train.method": "multitask", "train.memory": 4, "train.draws": 2}


def watched(trainer, watch):
    simulator = simulator_for(trainer.family, workers=0)

    def play(policies, specs):
        watch(specs, policies)
        return simulator.play(policies, specs)

    return trainer.blocks(SimpleNamespace(play=play))


def test_each_block_is_played_once_by_the_policy_from_before_the_last_update(toy_family):
    trainer, played = trainer_of(toy_family("Quadratic"), SMALL | {"train.tasks": 18}), []
    means = [trainer.learner.posterior.weights.mean] * 2
    for _ in watched(trainer, lambda specs, policies: played.append((specs, policies.weights[0]))):
        means.append(trainer.learner.posterior.weights.mean)
    assert [spec.task.index for specs, _ in played for spec in specs[::2]] == list(range(18))
    assert not np.array_equal(means[2], means[3])
    np.testing.assert_array_equal([weights for _, weights in played], means[:5])


def test_playing_and_learning_go_on_at_once(toy_family):
    trainer, playing = trainer_of(toy_family("Quadratic"), SMALL | {"train.tasks": 8}), Event()
    learning, met = Event(), []

    def update(batch, context):
        learning.set()
        met.append(playing.wait(10))
        return {}

    def watch(specs, policies):
        if specs[0].task.index:
            playing.set()
            met.append(learning.wait(10))

    trainer.learner.update = update
    list(watched(trainer, watch))
    assert met == [True] * 3


@pytest.mark.parametrize(("steps", "tasks"), [(80, 4), (95, 5), (160, 8)])
def test_no_task_is_played_past_the_budget(toy_family, steps, tasks):
    trainer, played = trainer_of(toy_family("Quadratic", horizon=10), SMALL | {"train.steps": steps}), []
    list(watched(trainer, lambda specs, policies: played.extend(specs)))
    assert (trainer.env_steps, trainer.tasks, len(played)) == (steps, tasks, 2 * tasks)


def test_an_action_counts_by_how_likely_the_current_policy_is_to_take_it(toy_family):
    def surrogate(odds):
        """With no step taken it is the mean of the weighted advantages, which alone have a mean of 0."""
        still = {"learner.learning_rate": 1e-12, "train.draws": 1, "train.memory": 32}
        trainer = trainer_of(toy_family("Quadratic"), SMALL | still | {"learner.minibatch": 1024})
        tasks = [trainer.family.stream.task(trainer.seeds, index) for index in range(32)]
        batch = trainer.collect(tasks, simulator_for(trainer.family, workers=0))
        won = np.arange(32)[:, None] % 2
        batch = replace(batch, rewards=1.0 * won, terminated=np.ones(32, bool))
        batch = replace(batch, log_probs=batch.log_probs - np.float32(np.log(odds) * won))
        return -trainer.learner.update(batch, UpdateContext())["policy_loss"]

    # Half have an advantage of −1, and half of 1 times their weight, which stops at 2.
    assert [surrogate(odds) for odds in (1, 0.5, 1.5, 10)] == pytest.approx([0, -0.25, 0.25, 0.5], abs=0.01)


@pytest.mark.parametrize("method", ["epic", "epic-adaptive"])
@pytest.mark.slow
def test_the_bits_depend_on_neither_a_stop_nor_the_workers(method):
    settings = BRIEF | LAGGED | {"train.checkpoint_seconds": 0, "certificate.snapshots": [0.5]}
    settings |= {"learner.warm_steps": 0} if method == "epic-adaptive" else {}
    options = {"method": method, "tasks": 24, "memory": 4, "horizon": 20}
    epic_rl.train("hopper-gravity", out="unbroken", settings=settings | {"train.workers": 1}, **options)
    interrupted("hopper-gravity", 8, out="stopped", settings=settings | {"train.workers": 3}, **options)
    epic_rl.resume("stopped")
    assert contents("stopped", REPEATABLE) == contents("unbroken", REPEATABLE)


@pytest.mark.learns
@pytest.mark.slow
def test_it_learns_to_balance_and_keeps_all_three_certificates():
    result = epic_rl.train("cartpole-uniform", tasks=1000, settings={"train.lag": 1, "measures.probes": 0})
    assert result["heldout_return"] > 190
    assert result["certificates"]["pac_bayes"]["lower"] < result["heldout_return"]
    assert 0 < result["certificates"]["lifetime"]["lower"] < column(result["run"], "return").mean()


def test_an_update_that_diverges_stops_the_run(toy_family):
    with pytest.raises(epic_rl.EpicError, match="not finite"):
        epic_rl.train(toy_family("Quadratic"), settings=SMALL | {"learner.learning_rate": 1e38})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"train.method": "epicg"}, "epicg learns only from its current policy"),
        ({"train.task_steps": 100}, "one update for each block"),
        ({"train.lag": 2}, "train.lag cannot be 2"),
    ],
)
def test_a_lag_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(epic_rl.InputError, match=cause):
        epic_rl.train("cartpole-uniform", settings={"train.lag": 1} | settings)


@pytest.mark.parametrize(
    ("settings", "lag"),
    [({}, 1), ({"train.task_steps": 5000}, 0), ({"family.phases": [{"name": "moon", "tasks": 8}]}, 0)],
)
def test_a_family_whose_default_is_a_lag_has_none_where_it_cannot_work(settings, lag):
    config, _ = resolve("hopper-gravity", {"train.method": "epic-adaptive"} | settings)
    assert config.train.lag == lag
