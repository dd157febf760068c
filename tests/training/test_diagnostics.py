"""What a run tells of its updates, and of settings that it cannot use."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from helpers import IN_PROCESS, SEEDS, policies_of, rows, small, trained_blocks, trainer_of
from scipy import stats

import epic_rl
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.methods import METHODS
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.rollout import play_marking_faults
from epic_rl.rollouts.simulators import simulator_for


@pytest.mark.draws
def test_metrics_reach_the_log_the_callback_tensorboard_and_the_report(toy_family):
    seen, settings = [], IN_PROCESS | {"train.tensorboard": True, "measures.probes": 0}
    epic_rl.train(toy_family("Echo"), tasks=10, settings=settings, on_progress=seen.append, out="run")
    told = [progress.metrics for progress in seen if progress.stage == "Training"]
    logged = rows("run", "updates.csv")
    assert [row["tasks"] for row in logged] == ["5", "10"]
    assert [{name: float(row[name]) for name in told[0]} for row in logged] == told
    usual = "policy_loss value_loss entropy approx_kl clip_fraction explained_variance grad_norm sigma"
    assert set(usual.split()) <= told[0].keys()
    assert told[0]["entropy"] == pytest.approx(np.log(3), abs=0.02)
    assert told[0]["sigma"] == pytest.approx(0.01, rel=0.05)
    (events,) = Path("run/tensorboard").iterdir()
    assert b"train/clip_fraction" in events.read_bytes()
    assert "Training diagnostics" in Path("run/report.html").read_text()


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("epic", "adapt")])
def test_every_method_reports_all_that_it_declares(toy_family, method):
    budget = {"train.tasks": 1, "adapt.steps": 20} if method == "epicg-sac" else {"train.tasks": 1}
    trainer = trainer_of(toy_family("Echo"), small(method) | budget)
    metrics = trained_blocks(trainer)[0].metrics
    assert metrics.keys() == set(trainer.metric_names) > set()
    assert np.isfinite(list(metrics.values())).all()


@pytest.mark.parametrize("family", ["cartpole-uniform", "hopper-gravity", "lunarlander-uniform"])
def test_every_simulator_records_the_log_probabilities_of_its_actions(family):
    settings = {"policy.kind": "linear", "policy.normalise": False, "policy.sigma": 0.3, "family.horizon": 8}
    trainer = trainer_of(family, settings)
    policies, spec = (
        policies_of(trainer.learner.posterior),
        EpisodeSpec(trainer.family.stream.task(SEEDS, 0), SEEDS),
    )
    played = play_marking_faults(simulator_for(trainer.family, 0), policies, [spec])
    seen, actions = played.observations[:, :-1][played.played], played.actions[played.played]
    outputs = policies.model.distribution.outputs
    matrix, bias, log_std = np.split(policies.weights[0], np.cumsum([seen.shape[1] * outputs, outputs]))
    means = seen @ matrix.reshape(-1, outputs) + bias
    if len(log_std):
        expected = stats.norm(means, np.exp(log_std)).logpdf(actions).sum(axis=1)
    else:
        expected = np.log(
            np.exp(means[np.arange(len(means)), actions[:, 0].astype(int)]) / np.exp(means).sum(1)
        )
    np.testing.assert_allclose(played.log_probs[played.played], expected, atol=1e-4)


def test_a_trajectory_has_the_cost_of_each_step(toy_family):
    class Costly(toys.Toy):
        def step(self, action):
            self.count = getattr(self, "count", 0) + 1
            return *super().step(action)[:2], False, False, {"cost": self.count}

    posterior = trainer_of(toy_family("Toy")).learner.posterior
    simulator = GymnasiumSimulator(lambda task: closing(Costly()), horizon=3)
    assert play_marking_faults(
        simulator, policies_of(posterior), [EpisodeSpec(Task(0, {}), SEEDS)]
    ).costs.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ({}, False),
        ({"tasks": 2}, True),
        ({"tasks": 2, "settings": {"learner.final_learning_share": 0.5}}, False),
    ],
)
@pytest.mark.slow
def test_lifelong_follows_its_learning_rate_schedule_also_after_loading(options, stops):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    agent = epic_rl.Lifelong(env.observation_space, env.action_space, **options)
    assert agent.learn(env)["metrics"]["grad_norm"] > 0
    agent.save("agent.safetensors")
    agent, means = epic_rl.Lifelong.load("agent.safetensors"), []
    for _ in range(2):
        agent.learn(env)
        means.append(agent.world._posterior.weights.mean)
    assert np.array_equal(*means) == stops


@pytest.mark.parametrize(
    "idle",
    [
        {"policy.gru_units": 8},
        {"policy.action_std": 0.3},
        {"policy.kind": "linear", "policy.hidden": [3]},
        {"policy.observed": 9},
        {"certificate.snapshots": [], "learner.bound_weight": 2},
        {"measures.probes": 0, "measures.episodes": 2},
        {"train.method": "ewc", "train.memory": 3},
        {"train.method": "epicg-sac", "adapt.method": "fine-tune", "adapt.pull": 2},
        {"family.step_timeout": 3},
        {"family.cost_key": "heat"},
    ],
    ids=lambda idle: list(idle)[-1],
)
def test_a_setting_that_can_have_no_effect_is_named(idle):
    warnings = epic_rl.check("cartpole-uniform", settings=idle | {"family.horizon": 5})["warnings"]
    assert [text.split()[0] for text in warnings if "no effect here" in text] == [list(idle)[-1]]


def test_training_warns_of_it_and_not_of_its_own_defaults(caplog):
    settings = {"certificate.tasks": 1, "measures.probes": 0, "policy.gru_units": 8}
    epic_rl.train("cartpole-uniform", tasks=1, settings=settings)
    assert [text.split()[1] for text in caplog.messages if "no effect here" in text] == ["policy.gru_units"]
