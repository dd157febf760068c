"""Playing a user's episodes as a batch: instances side by side, and `family.vector`."""

import pickle
from dataclasses import fields, replace
from pathlib import Path

import batches
import numpy as np
import pytest
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, column, contents
from pytest import approx  # noqa: PT013

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import EpisodeError, InputError
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.rollout import play_unbroken
from epic_rl.rollouts.simulators import local_simulator, training_simulator
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.seeding import Purpose, Seeds
from epic_rl.training.stream import policy_model_for

PAYS = "[family.parameters]\npays = { uniform = [0, 1] }\n"


@pytest.fixture(autouse=True)
def _every_environment_is_cheap(monkeypatch):
    monkeypatch.setattr("epic_rl.rollouts.side_by_side._LEAST_STEPS_A_SECOND", 0)
    batches.Company.most = batches.Company.open = 0


@pytest.fixture
def vector_family(toy_family):
    def write(name, extra="", **options):
        path = toy_family(f"batches:{name}", extra, **options)
        path.write_text(path.read_text().replace("factory =", "vector ="))
        return path

    return write


def block_of(path, settings=None, count=12, draws=1):
    config = resolve(path, settings or {})[0]
    family, seeds = load_family(config.family), Seeds(0, Purpose.TRAIN)
    posterior = initial_posterior(policy_model_for(family, config), 0)
    specs = [EpisodeSpec(family.stream.task(seeds, n // draws), seeds, n % draws) for n in range(count)]
    weights = np.random.default_rng(0).normal(0, 0.3, (count, posterior.model.size)).astype(np.float32)
    return family, specs, PolicyBatch(posterior.model, posterior.normaliser, weights)


def assert_same(one, other):
    for name in {field.name for field in fields(one)} - {"extras"}:
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name, strict=True)


def test_weights_that_all_episodes_share_reach_a_worker_as_one_vector():
    _, _, distinct = block_of(EXAMPLES / "fleet.toml", count=100)
    shared = replace(distinct, weights=np.broadcast_to(distinct.weights[7], distinct.weights.shape))
    for policies in (distinct, shared):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(policies)).weights, policies.weights)
    assert len(pickle.dumps(shared)) < len(pickle.dumps(distinct)) / 20


@pytest.mark.parametrize(
    "settings", [{}, {"policy.history": "gru"}, {"policy.history": True}, {"train.method": "epic-adaptive"}]
)
@pytest.mark.parametrize("name", ["masked", "tank"])
def test_a_group_gives_the_bits_of_its_episodes_played_alone(toy_family, name, settings):
    path = EXAMPLES / "fleet.toml" if name == "tank" else toy_family("batches:Company", PAYS, horizon=6)
    family, specs, policies = block_of(path, settings)
    simulator = local_simulator(family)
    assert_same(
        Trajectory.join(list(simulator.play(policies, specs, group=5))),
        play_unbroken(simulator, policies, specs),
    )


@pytest.mark.parametrize(("workers", "most"), [(2, 6), (1, 1)])
def test_instances_run_side_by_side_only_with_several_workers(toy_family, caplog, workers, most):
    family, specs, policies = block_of(toy_family("batches:Company", PAYS, horizon=6))
    simulator = training_simulator(family, local_simulator(family), workers)
    for _ in range(3):
        play_unbroken(simulator, policies, specs)
    assert (batches.Company.most, batches.Company.open) == (most, 0)
    assert "one at a time" not in caplog.text


def test_a_slow_environment_never_has_two_instances(toy_family, monkeypatch):
    monkeypatch.setattr("epic_rl.rollouts.side_by_side._LEAST_STEPS_A_SECOND", 1e12)
    family, specs, policies = block_of(toy_family("batches:Company", PAYS, horizon=6))
    simulator = training_simulator(family, local_simulator(family), 2)
    for _ in range(3):
        play_unbroken(simulator, policies, specs)
    assert batches.Company.most == 1


@pytest.mark.parametrize("name", ["SharedParameter", "GlobalNoise", "Exclusive"])
def test_instances_that_disturb_one_another_are_played_one_at_a_time(toy_family, caplog, name):
    # The first group holds one task, where a shared parameter would not show.
    family, specs, policies = block_of(toy_family(f"batches:{name}", PAYS, horizon=6), draws=7)
    alone = local_simulator(family)
    simulator = training_simulator(family, alone, 2)
    for _ in range(4):
        assert_same(play_unbroken(simulator, policies, specs), play_unbroken(alone, policies, specs))
    assert caplog.text.count("one at a time") == 1


def test_a_fault_in_a_group_is_blamed_on_its_own_task(toy_family, monkeypatch):
    family, specs, policies = block_of(toy_family("batches:Company", PAYS, horizon=6))
    simulator, broken = training_simulator(family, local_simulator(family), 2), specs[4].task.parameters
    play_unbroken(simulator, policies, specs)
    monkeypatch.setattr(batches.Company, "pay", lambda self, action: 1 / (self.pays - broken["pays"]))
    with pytest.raises(EpisodeError, match=r"On task 4 .*ZeroDivisionError"):
        play_unbroken(simulator, policies, specs)


@pytest.mark.slow
def test_training_in_groups_gives_the_same_run(toy_family, caplog):
    family = toy_family("batches:Company", PAYS, horizon=6, return_range="[0, 12]")
    for workers in (0, 2):
        settings = IN_PROCESS | {"train.workers": workers}
        epic_rl.train(family, tasks=15, memory=5, draws=2, out=f"{workers}", settings=settings)
    assert contents("0", REPEATABLE) == contents("2", REPEATABLE)
    assert "one at a time" not in caplog.text


@pytest.mark.parametrize("fault", ["", "nan after the end"])
def test_each_row_of_a_vector_gets_its_own_task_and_stops_counting_at_its_own_end(vector_family, fault):
    varied = f"{PAYS}length = {{ choice = [1, 3, 9] }}\nfault = '{fault}'\n"
    varied += "[family.attributes]\nbonus = { uniform = [0, 1] }"
    family, specs, policies = block_of(vector_family("Countdown", varied, horizon=4))
    pays, lengths, bonus = (
        np.array([s.task.parameters[n] for s in specs]) for n in ("pays", "length", "bonus")
    )
    alone = local_simulator(family)
    for simulator in (training_simulator(family, alone, 0), alone):
        played = play_unbroken(simulator, policies, specs)
        assert played.returns == approx(np.minimum(lengths, 4) * (pays + bonus))
        assert (played.terminated == (lengths < 4)).all()
        assert (played.total_costs == 1).all()


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("synced", "[family.parameters]\nname = 'Masked'"),
        ("synced", "[family.parameters]\nname = 'MaskedByMethod'"),
        ("MaskedBatch", PAYS + "length = 4"),
    ],
)
def test_a_vectors_masks_are_obeyed(vector_family, name, parameters):
    family, specs, policies = block_of(vector_family(name, parameters, horizon=4))
    alone = local_simulator(family)
    for simulator in (training_simulator(family, alone, 0), alone):
        played = play_unbroken(simulator, policies, specs)
        assert not played.masks.all()
        assert np.take_along_axis(played.masks, played.actions.astype(int), axis=-1).all()


def test_restarted_rows_obey_their_masks_and_absent_rows_are_not_read(vector_family):
    family, specs, policies = block_of(
        vector_family("synced", "[family.parameters]\nname = 'Gates'", horizon=4)
    )
    alone = local_simulator(family)
    for simulator in (training_simulator(family, alone, 0), alone):
        played = play_unbroken(simulator, policies, specs)
        assert len(set(played.lengths)) > 2
        assert (played.returns == played.lengths).all()
        assert (played.successes == 1).all()
        assert (played.total_costs == 1).all()


@pytest.mark.learns
@pytest.mark.slow
def test_a_vector_with_nested_spaces_is_learned_and_repeats_at_any_number_of_workers(vector_family):
    family = vector_family("nested")
    for workers in (0, 2):
        settings = IN_PROCESS | {"train.workers": workers, "learner.learning_rate": 0.01}
        result = epic_rl.train(family, tasks=200, memory=20, out=f"{workers}", settings=settings)
    assert result["heldout_return"] > 0.9
    assert contents("0", REPEATABLE) == contents("2", REPEATABLE)


@pytest.mark.slow
def test_a_vector_is_certified_on_single_instances_and_adapts(vector_family):
    Path("fleet.csv").write_text("pays\n0.1\n0.4\n")
    result = epic_rl.train(
        vector_family("Countdown", "table = 'fleet.csv'", horizon=4), tasks=5, settings=IN_PROCESS
    )
    assert column(result["run"], "return") == approx(2 * column(result["run"], "pays"))
    assert result["certificates"]["heldout"]["lower"] < result["heldout_return"]
    assert result["certificates"]["lifetime"]["lower"] is None
    assert "family.vector" in result["certificates"]["lifetime"]["reason"]
    assert Path(result["run"], "blocks.csv").read_text().endswith(",\n")
    adapted = epic_rl.adapt(result["run"], task={"pays": 0.3}, steps=4, settings={"certificate.tasks": 2})
    assert adapted["return_after"] == approx(0.6)


def test_gymnasiums_vector_cartpole_passes_the_checks():
    assert epic_rl.check(EXAMPLES / "cartpole-vector.toml", settings={"train.workers": 0})["warnings"] == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "RuntimeError: overheated"),
        ("nan", "NaN or infinity"),
        ("one reward", r"shape \(12,\)"),
        ("nan cost", "a cost of nan"),
        ("half ended", "terminated must be True or False"),
    ],
)
def test_a_vectors_fault_is_named_with_its_batch(vector_family, fault, message):
    family, specs, policies = block_of(vector_family("Countdown", f"{PAYS}fault = '{fault}'"))
    with pytest.raises(EpisodeError, match=f"batch of tasks 0 to 11, .*{message}"):
        play_unbroken(training_simulator(family, local_simulator(family), 0), policies, specs)


@pytest.mark.parametrize(
    ("name", "extra", "message"),
    [
        ("Company", "", "must take the argument num_envs"),
        ("single", "", "not a VectorEnv. Give it as family.factory"),
        ("synced", "[family.parameters]\nmode = 'SameStep'", "SAME_STEP"),
        ("synced", "[family.parameters]\nextra = 1", "has 2 environments, though num_envs was 1"),
        ("synced", "[family.parameters]\nnum_envs = 4", "num_envs"),
        ("synced", "env = 'CartPole-v1'", "exactly one of"),
        ("sinced", "", "family.vector: .*synced"),
    ],
)
def test_a_vector_that_cannot_serve_is_refused_before_any_work(vector_family, name, extra, message):
    with pytest.raises(InputError, match=message):
        epic_rl.train(vector_family(name, extra), out="run")
    assert not Path("run").exists()
