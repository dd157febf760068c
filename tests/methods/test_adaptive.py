"""`epic-adaptive` on toys with known answers."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import toys
from helpers import (
    FIXTURES,
    IN_PROCESS,
    REPEATABLE,
    SEEDS,
    SUPPORT,
    as_flags,
    column,
    contents,
    rows,
    trained_blocks,
    trainer_of,
    wait_for_tasks,
)
from pytest import approx  # noqa: PT013

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.envs.tasks.features import TaskFeatures
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.methods.sac import learner
from epic_rl.nn.network import split
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.seeding import Purpose

pytestmark = pytest.mark.slow

TINY = {"policy.hidden": [16], "policy.encoder_hidden": [16], "policy.code": 2, "learner.critic_hidden": [32]}
TINY |= {"learner.minibatch": 32, "learner.learning_rate": 0.005, "learner.critic_learning_rate": 0.005}
SMALL = IN_PROCESS | TINY | {"train.method": "epic-adaptive", "train.memory": 10, "measures.probes": 0}
SMALL |= {"certificate.snapshots": [], "learner.discount": 0.5}
ARMS = "[family.parameters]\narm = { choice = [0, 1] }"
SIGNS = "[family.parameters]\ngain = { choice = [-1, 1] }"


def family_file(path, factory, extra, horizon, span):
    source = f'factory = "toys:{factory}"\nsearch_path = {json.dumps(str(SUPPORT))}'
    path.write_text(f"[family]\n{source}\nhorizon = {horizon}\nreturn_range = {span}\n{extra}")
    return path


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    """One of two arms pays, in five steps. The first pull is a guess, so the best is 4.5, and then 5."""
    folder = tmp_path_factory.mktemp("arms")
    own = {
        "measures.probes": 4,
        "measures.episodes": 2,
        "certificate.tasks": 100,
        "certificate.snapshots": [0.8],
    }
    family = family_file(folder / "arms.toml", "HiddenArm", ARMS, 5, [0, 5])
    return epic_rl.train(family, tasks=400, settings=SMALL | own, out=folder / "run")


@pytest.mark.learns
def test_the_belief_converges_to_the_exact_posterior_of_a_linear_gaussian_task(toy_family):
    family = toy_family("Noisy", "[family.parameters]\nmean = { normal = [0, 1] }", 16, "[-99, 99]")
    settings = {"train.tasks": 500, "train.memory": 25, "learner.updates_per_step": 0.4}
    # That posterior knows that the task never changes. One that follows may take two outliers for a change.
    trainer = trainer_of(family, SMALL | settings | {"policy.belief_steps": 0})
    trained_blocks(trainer)
    posterior, features = trainer.learner.posterior, TaskFeatures(trainer.family.stream)
    seeds = replace(SEEDS, purpose=Purpose.EVALUATE)
    specs = [EpisodeSpec(trainer.family.stream.task(seeds, index), seeds) for index in range(50)]
    (played,) = PolicyEvaluator(posterior, simulator_for(trainer.family, 0), "mean").episodes(specs)
    mean, precision = (each[:, 1:, 0] for each in posterior.model.belief(np, played.carries))
    exact_precision = 1 + np.arange(1, 17)
    errors = features.shift + features.scale * mean - played.rewards.cumsum(axis=1) / exact_precision
    assert np.sqrt(np.mean(errors[:, 3:] ** 2)) < 0.15
    assert np.median(precision, axis=0) / features.scale**2 == approx(exact_precision, rel=0.35)


@pytest.mark.learns
def test_a_hidden_arm_is_found_within_an_episode_and_kept_for_the_next(arms, epic):
    assert 4.2 < arms["heldout_return"] < 4.75
    warm = epic("certify", arms["run"], "--warm-episodes", 1, "--json").json
    assert warm["mean_return"] > 4.8
    assert warm["evaluation_steps"] == 2 * 5 * 100
    assert (
        "in episode 2 on that task, keeping only what it inferred"
        in warm["certificates"]["heldout"]["statement"]
    )
    assert all(0 < each["lower"] < 4.75 for each in arms["certificates"].values())
    assert arms["certificates"]["pac_bayes"]["kl"] < 20


@pytest.mark.learns
@pytest.mark.draws
def test_the_result_and_the_report_show_what_was_inferred(arms):
    inference = arms["inference"]
    assert inference["returns"][0] < inference["returns"][1]
    assert inference["parameters"]["arm"]["inferred"] == approx(
        inference["parameters"]["arm"]["true"], abs=0.2
    )
    shutil.copytree(arms["run"], "run", ignore=shutil.ignore_patterns("report.html", "replay"))
    epic_rl.resume("run")
    assert 'alt="Inferred against true arm"' in Path("run/report.html").read_text()


@pytest.mark.learns
def test_python_onnx_and_the_certificate_agree_across_two_episodes(arms):
    policy = epic_rl.load(arms["run"]).mean()
    session = onnxruntime.InferenceSession(epic_rl.export(arms["run"], onnx="arms.onnx")["onnx"])
    for arm in (0, 1):
        state, env = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32), toys.HiddenArm(arm)
        for same_task in (False, True):
            policy.reset(same_task=same_task)
            state[:, 0], observation, rewards = (
                0,
                env.reset()[0],
                [9.0],
            )  # an episode's first reward is ignored
            for _ in range(5):
                given = {"observation": observation[None], "reward": np.float32(rewards[-1:]), "state": state}
                (action,), state = session.run(None, given)
                assert action == policy.act(observation, reward=rewards[-1], deterministic=True)
                observation, reward, *_ = env.step(action)
                rewards.append(reward)
            np.testing.assert_allclose(state[:, -4:], policy._carry["hidden"], rtol=1e-3, atol=1e-4)
            options = {"draw": "mean", "deterministic": True, "warm_episodes": int(same_task), "tasks": 1}
            assert epic_rl.evaluate(arms["run"], task={"arm": arm}, **options)["mean_return"] == sum(
                rewards[1:]
            )
        assert rewards[1:] == [1] * 5


@pytest.mark.learns
def test_exporting_and_signing_off_never_import_jax(arms):
    export = ["export", arms["run"], "--onnx", "arms.onnx"]
    certify = ["certify", "arms.onnx", "--family", arms["run"], "--tasks", "20"]
    for arguments in (export, certify):
        command = [sys.executable, "-X", "importtime", "-m", "epic_rl", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "onnx" in imports
        assert "jaxlib" not in imports


@pytest.mark.learns
def test_python_and_onnx_follow_an_arm_that_changes_without_notice(arms):
    policy = epic_rl.load(arms["run"]).mean()
    session = onnxruntime.InferenceSession(epic_rl.export(arms["run"], onnx="arms.onnx")["onnx"])
    state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    observation, rewards = toys.HiddenArm(0).reset()[0], [0.0]
    for step in range(160):
        given = {"observation": observation[None], "reward": np.float32(rewards[-1:]), "state": state}
        (action,), state = session.run(None, given)
        assert action == policy.act(observation, reward=rewards[-1], deterministic=True)
        np.testing.assert_allclose(state[:, -4:], policy._carry["hidden"], rtol=1e-3, atol=1e-3)
        rewards.append(float(action == step // 80))
    assert sum(rewards) >= 157


@pytest.mark.parametrize("name", ["cartpole-uniform", "hopper-gravity"])
def test_act_holds_the_belief_that_a_batched_simulator_carries_to_the_next_episode(name):
    trainer = trainer_of(name, SMALL | {"family.horizon": 40})
    world = trainer.learner.posterior
    specs = [EpisodeSpec(trainer.family.stream.task(SEEDS, index), SEEDS) for index in range(3)]
    played = list(PolicyEvaluator(world, simulator_for(trainer.family, 0), "mean", True, 1).episodes(specs))
    row = played[0].lengths.argmin()
    env = gymnasium.make(f"epic/{name}-v0", **specs[row].task.parameters)
    policy = epic_rl.WorldPolicy(world).mean()
    for episode, trajectory in zip((1, 0), played, strict=True):
        policy.reset(same_task=True)
        observation, reward = env.reset(seed=replace(specs[row], episode=episode).randomness()[0])[0], 0.0
        for _ in range(trajectory.lengths[row]):
            observation, reward, *_ = env.step(policy.act(observation, reward=reward, deterministic=True))
        assert policy._carry["hidden"][0] == approx(trajectory.memory[row], rel=1e-3, abs=1e-4)


@pytest.mark.learns
@pytest.mark.parametrize(("infer", "least", "most"), [(True, -1.3, 0), (False, -99, -1.5)])
def test_only_inference_finds_the_sign_of_a_continuous_action(toy_family, infer, least, most):
    """Standing still costs 6 × 1/3. Knowing the sign after a small first push costs about a fifth of that."""
    settings = SMALL | {"policy.infer": infer, "certificate.tasks": 200, "policy.hidden": [32, 32]}
    result = epic_rl.train(toy_family("Slider", SIGNS, 6, "[-200, 0]"), tasks=600, settings=settings)
    assert least < result["heldout_return"] < most


@pytest.mark.learns
def test_the_critic_follows_the_discount_to_its_final_value(toy_family):
    family = toy_family("HiddenArm", "[family.parameters]\narm = 1", 5, "[0, 5]")
    settings = SMALL | {"learner.final_discount": 0.8, "learner.target_rate": 0.1, "certificate.tasks": 2}
    run = epic_rl.train(family, tasks=600, settings=settings)["run"]
    values = [float(row["q_value"]) for row in rows(run, "updates.csv")]
    # A reward of 1 for ever is worth 1 / (1 - discount).
    assert (values[len(values) // 4], values[-1]) == approx((2, 5), rel=0.15)


@pytest.mark.learns
def test_lifelong_infers_a_task_that_it_is_never_told_and_keeps_its_replay_when_saved():
    settings = TINY | {"learner.discount": 0.5, "learner.updates_per_step": 0.6}
    agent = epic_rl.Lifelong(
        toys.UNIT, toys.BIT, method="epic-adaptive", memory=4, draws=2, horizon=5, settings=settings
    )
    for index in range(150):
        agent.learn(toys.HiddenArm(index % 2))
    agent.save("agent.safetensors")
    agents = agent, epic_rl.Lifelong.load("agent.safetensors")
    returns = [[each.learn(toys.HiddenArm(index % 2))["return"] for index in range(30)] for each in agents]
    assert np.mean(returns[0]) > 4
    np.testing.assert_equal(*(each.world._posterior.weights for each in agents))


@pytest.mark.learns
def test_masks_are_obeyed_and_learned_under(toy_family):
    result = epic_rl.train(toy_family("Masked", horizon=5, return_range="[0, 5]"), tasks=200, settings=SMALL)
    assert (result["heldout_return"] > 4.5, result["first_fault"]) == (True, None)


def test_a_killed_run_resumes_to_the_same_bits_and_needs_its_replay(epic, epic_process, toy_family):
    settings = SMALL | {"train.checkpoint_seconds": 0, "learner.replay_steps": 150, "train.tasks": 200}
    command = ["train", toy_family("HiddenArm", ARMS, 5, "[0, 5]"), *as_flags(settings), "--out"]
    assert epic(*command, "unbroken").returncode == 0
    process = epic_process(*command, "killed")
    wait_for_tasks(process, "killed", 60)
    process.kill()
    process.wait()
    assert not Path("killed/result.json").exists()
    assert epic("resume", "killed").returncode == 0
    assert contents("killed", REPEATABLE) == contents("unbroken", REPEATABLE)
    assert len(list(Path("killed/replay").iterdir())) <= 5
    shutil.rmtree("killed/replay")
    done = epic("resume", "killed", "--tasks", 300)
    assert (done.returncode, "--init killed" in done.stderr) == (2, True)
    assert contents("killed", REPEATABLE) == contents("unbroken", REPEATABLE)


class Rig(gymnasium.Wrapper):
    def __init__(self, env, breaks_at=None, error=RuntimeError):
        super().__init__(env)
        self.count, self.breaks_at, self.error = 0, breaks_at, error

    def step(self, action):
        self.count += 1
        if self.count == self.breaks_at:
            raise self.error
        return self.env.step(action)


def first_pull(run):
    return epic_rl.load(run).mean().act([0.0], deterministic=True)


@pytest.mark.learns
def test_adapting_keeps_what_it_inferred_and_starts_from_the_stored_critic(arms):
    told = []
    for arm in (0, 1):
        result = epic_rl.adapt(
            arms["run"], task={"arm": arm}, steps=50, on_progress=told.append, out=f"{arm}"
        )
        assert (first_pull(f"{arm}"), result["return_after"] > 4.8) == (arm, True)
    assert told[0].metrics["q_value"] == approx(
        2, abs=0.4
    )  # a reward of 1, for ever, at a discount of a half
    assert len({f"{each.metrics['temperature']:.3g}" for each in told if each.metrics}) == 1
    epic_rl.resume("1")
    assert first_pull("1") == 1


@pytest.mark.learns
def test_a_live_environment_takes_exactly_its_budget(arms):
    for arm in (0, 1):
        rig = Rig(toys.HiddenArm(arm))
        result = epic_rl.adapt(arms["run"], env=rig, steps=33, out=f"{arm}")
        assert (rig.count, result["env_steps"], len(result["returns"])) == (33, 33, 6)
        assert (first_pull(f"{arm}"), result["return_after"] > 4) == (arm, True)


@pytest.mark.parametrize(
    ("error", "raised"), [(RuntimeError, epic_rl.EpisodeError), (KeyboardInterrupt,) * 2]
)
def test_a_live_stop_saves_the_policy_that_did_best(arms, error, raised):
    class Peaking(toys.Toy):
        episode = 0

        def pay(self, action):
            self.episode += self.steps == 1
            return float(self.episode == 3)

    played, rig = [], Rig(Peaking(), breaks_at=28, error=error)
    with pytest.MonkeyPatch.context() as patch:
        play = GymnasiumSimulator.play

        def watched(simulator, policies, specs):
            played.append(policies.weights[0])
            return play(simulator, policies, specs)

        patch.setattr(GymnasiumSimulator, "play", watched)
        with pytest.raises(raised, match="best policy so far is saved in rig, after 28 steps"):
            epic_rl.adapt(arms["run"], env=rig, steps=100, settings={"adapt.warm_share": 0}, out="rig")
    saved = epic_rl.load("rig")._posterior.weights.mean
    assert [np.array_equal(saved, weights) for weights in played[:3]] == [False, False, True]


def test_a_run_with_no_stored_critic_also_adapts_live():
    rig = Rig(gymnasium.make("Pendulum-v1"))
    result = epic_rl.adapt(FIXTURES / "format-1" / "run", env=rig, steps=25, method="fine-tune", out="rig")
    assert (rig.count, result["env_steps"]) == (25, 25)
    with pytest.raises(epic_rl.InputError, match="action_space"):
        epic_rl.adapt(FIXTURES / "format-1" / "run", env=gymnasium.wrappers.DiscretizeAction(rig, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adapt", "RUN", "--method", "fine-tune"], "adapts by SAC"),
        (["certify", "RUN", "--warm-episodes", 1, "--adapt-steps", 9], "no gradient step"),
        (["certify", "RUN", "--warm-episodes", -1], "warm_episodes cannot be"),
        (["train", "cartpole-uniform", "--init", "RUN", "--method", "epic"], "which epic cannot train"),
        (["train", "cartpole-uniform", "--set", "policy.infer=false"], "a setting of epic-adaptive"),
    ],
)
def test_what_it_cannot_do_exits_2(epic, arguments, message):
    done = epic(*[FIXTURES / "format-1" / "adaptive" if each == "RUN" else each for each in arguments])
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_stored_run_acts_as_it_did_and_resumes_from_its_replay():
    shutil.copytree(FIXTURES / "format-1" / "adaptive", "old")
    policy, expected = epic_rl.load("old").sample(seed=3), json.loads(Path("old/expected.json").read_text())
    assert [policy.act(np.float32(seen), reward=1.0) for seen in expected["observations"]] == expected[
        "sampled"
    ]
    assert policy._carry["hidden"][0] == approx(expected["evidence"], rel=1e-3, abs=1e-4)
    assert len(column("old", "task")) < epic_rl.resume("old")["tasks"]
    assert float(rows("old", "updates.csv")[-1]["q_value"]) == approx(expected["last_q_value"], rel=0.01)


def test_its_halfcheetah_range_reaches_above_its_returns_and_follows_the_horizon():
    def declared(method):
        return resolve("halfcheetah-gravity", {"train.method": method, "family.horizon": 100})[
            0
        ].family.return_range

    assert (declared("epic"), declared("epic-adaptive")) == ((-100, 800), (-100, 1200))


def test_rewards_that_are_zero_at_first_and_then_tiny_do_not_overflow_the_critics(toy_family):
    settings = SMALL | {"train.memory": 1, "certificate.tasks": 1}
    run = epic_rl.train(toy_family("Faint", horizon=5), tasks=40, settings=settings)["run"]
    returns = column(run, "return")
    assert (returns[0], returns.max()) == (0, 1e-25)
    assert max(float(row["critic_loss"]) for row in rows(run, "updates.csv")) < 100


def test_updates_are_light_and_of_recent_steps_only_at_first(toy_family, monkeypatch):
    settings = SMALL | {"train.tasks": 120, "learner.light_steps": 360, "learner.recent_steps": 120}
    trainer = trainer_of(toy_family("HiddenArm", ARMS, 5, "[0, 5]"), settings)
    replay = trainer.learner.replay
    transitions, drawn = replay.transitions, {}

    def watched(rng, shape, *arguments):
        oldest = replay._draw_steps(np.random.default_rng(0), (5000,)).min()
        drawn[replay.end] = (*shape[1:], oldest)
        return transitions(rng, shape, *arguments)

    monkeypatch.setattr(replay, "transitions", watched)
    trained_blocks(trainer)
    # A block has 50 steps, in 60 rows.
    assert drawn[60] == (1, 16, 0)
    assert drawn[300] == (1, 16, 120)
    assert drawn[480] == (1, 16, 240)
    assert drawn[540] == drawn[720] == (2, 32, 240)


def test_light_updates_give_the_encoder_its_whole_gradient_in_one_step_of_four(toy_family, monkeypatch):
    settings = SMALL | {"train.tasks": 10, "learner.light_steps": 1000}
    run_updates, calls = learner.run_updates, []
    monkeypatch.setattr(learner, "run_updates", lambda *given: calls.append(given) or run_updates(*given))
    trained_blocks(trainer_of(toy_family("HiddenArm", ARMS, 5, "[0, 5]"), settings))
    light, inputs, state, samples, _ = calls[0]

    def encoder_gradient(objective, step):
        after, _ = run_updates(objective, inputs, state | {"adam_steps": np.int32(step)}, samples, 1)
        return split(np.asarray(after["mean.m1"]), objective.model.sizes)["encoder"]

    eager = encoder_gradient(light._replace(lazy_interval=1), step=1)
    assert np.abs(eager).max() > 1e-4
    assert encoder_gradient(light, step=4) == approx(4 * eager, rel=1e-3, abs=1e-6)
    assert not any(encoder_gradient(light, step).any() for step in (1, 2, 3))


def test_every_weight_has_independent_standard_noise_in_each_update(toy_family, monkeypatch):
    trainer = trainer_of(toy_family("HiddenArm", ARMS, 5, "[0, 5]"), SMALL | {"train.tasks": 10})
    sample, noises = trainer.learner._sample, []

    def watched(rng, plan, updates):
        noises.append(sample(rng, plan, 2000)["weight_noise"])
        return sample(rng, plan, updates)

    monkeypatch.setattr(trainer.learner, "_sample", watched)
    trained_blocks(trainer)
    weights = noises[0][:, :20]
    assert np.cov(weights.T) == approx(np.eye(20), abs=0.1)
    assert np.mean(weights[1:] * weights[:-1], axis=0) == approx(0, abs=0.1)
