"""An observation, action, mask or argument arrives whole, or is refused by name."""

import gymnasium
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import IN_PROCESS, untrained
from hypothesis import given
from hypothesis import strategies as st

import epic_rl
from epic_rl.envs.spaces import flattened
from epic_rl.policies.actions import DiscreteActions


@given(st.sampled_from(list(toys.OBSERVATIONS.values())), st.integers(0, 1000))
def test_a_valid_observation_is_read_as_gymnasium_reads_it(kind, seed):
    space = kind[0]
    space.seed(seed)
    value = space.sample()
    np.testing.assert_array_equal(flattened(space, value), spaces.flatten(space, value))


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (2,), np.uint8), spaces.Box(0, 1, (2,), np.float16), spaces.MultiBinary(2)]
)
def test_a_value_that_its_space_could_not_hold_arrives_whole(space):
    assert flattened(space, [0.3, 300.25]).tolist() == np.float32([0.3, 300.25]).tolist()


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        *((spaces.Discrete(3), value, "not in Discrete") for value in (3, -1, 1.5, np.nan)),
        (spaces.Discrete(3, start=1), 0, "not in Discrete"),
        (spaces.MultiDiscrete([3, 3]), [3, 0], "not in MultiDiscrete"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(3, 2\)"),
        (spaces.Box(0, 1, (1,)), ["0.5"], "not the numbers"),
        (spaces.Box(0, 1, (1,)), [1j], "not the numbers"),
        (spaces.Dict(a=toys.BIT, b=toys.BIT), {"a": 0}, "no entry 'b'"),
        (spaces.Dict(a=spaces.Tuple([toys.BIT])), {"a": (2,)}, r"observation\['a'\]\[0\] is 2"),
    ],
)
def test_an_observation_that_would_be_misread_is_refused(space, value, message):
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.Lifelong(space, toys.UNIT).act(value)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3), [0, -np.inf, 0]),
        (spaces.Discrete(3), [0, 1, 2]),
        (spaces.Discrete(3), [0.5, 0.5, 0]),
        (spaces.MultiBinary(2), [True, False]),
    ],
)
def test_a_mask_in_another_convention_is_refused(space, mask):
    with pytest.raises(epic_rl.InputError, match="action mask"):
        DiscreteActions(space).allowed(mask)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.learns
@pytest.mark.slow
def test_an_action_with_one_bound_is_learned(toy_family, side):
    family = toy_family("accidents:Floor", f"[family.parameters]\nside = {side}")
    settings = IN_PROCESS | {"policy.hidden": [], "learner.learning_rate": 0.02, "measures.probes": 0}
    policy = epic_rl.load(epic_rl.train(family, tasks=150, draws=10, settings=settings)["run"]).mean()
    assert policy.act([0], deterministic=True)[0] == pytest.approx(22 * side, abs=0.5)


@pytest.mark.parametrize(
    ("factory", "extra", "settings"),
    [
        *(("Masked", f"source = '{source}'", {}) for source in ("info", "observation", "method")),
        ("Aim", "target = { uniform = [0, 1] }", {"policy.history": "gru", "policy.task_inputs": ["target"]}),
    ],
)
@pytest.mark.slow
def test_a_policy_scores_the_same_as_a_folder_and_as_an_object(toy_family, factory, extra, settings):
    family = toy_family(factory, f"[family.parameters]\n{extra}", 5, "[-50, 5]")
    brief = IN_PROCESS | {"measures.probes": 0, "certificate.snapshots": []}
    run = epic_rl.train(family, method="epicg", tasks=1, settings=brief | settings)["run"]
    world = epic_rl.load(run)
    for policy, draw in (
        (world, None),
        (world.mean(), "mean"),
        (world.sample(3), 3),
        (world.sample(3).act, 3),
    ):
        stored = epic_rl.certify(run, draw=draw, tasks=8)
        given = epic_rl.certify(policy, family=family, tasks=8)
        assert given | {"controller": given["controller"] | {"name": run}} == stored
        assert stored["first_fault"] is None


def test_an_observed_mask_is_only_an_observation_for_continuous_actions():
    env = toys.Quadratic()
    env.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))
    assert epic_rl.WorldPolicy(untrained(env)).mean().act({"action_mask": [0, 1]}).shape == (1,)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("old reset", r"environment's reset must return \(observation, info\)"),
        ("old step", "environment's step must return"),
        ("rewards", "environment's reward must be one number"),
        ("no reward", "environment's reward must be one number, but was None"),
        ("flags", "environment's terminated must be True or False"),
        ("shape", r"observation has shape \(3,\)"),
        ("cost", "environment's cost must be one number"),
        ("logit mask", "action mask must be 1 for an allowed option"),
        ("unknown", r"environment raised KeyError: 'unknown' \(accidents.py, line \d+\)"),
    ],
)
def test_a_broken_rule_is_named_with_who_broke_it(toy_family, rule, message):
    family = toy_family("accidents:Rulebreaker", f"[family.parameters]\nrule = '{rule}'", 3)
    with pytest.raises(epic_rl.EpisodeError, match=message) as caught:
        epic_rl.check(family, settings=IN_PROCESS)
    assert ("raised" in str(caught.value)) == (rule == "unknown")


@pytest.mark.parametrize(
    ("factory", "action", "message"),
    [
        ("Toy", (np.array(1), None), "pass on only the action"),
        ("Toy", 0.7, "not in Discrete"),
        ("Toy", -1, "not in Discrete"),
        ("Toy", None, "not the numbers"),
        ("accidents:Lenient", [0.1, 0.2], "shape"),
    ],
)
def test_a_controller_that_returns_no_action_is_refused(toy_family, factory, action, message):
    with pytest.raises(epic_rl.InputError, match=f"controller's action.*{message}"):
        epic_rl.certify(lambda observation: action, family=toy_family(factory))


def test_a_controllers_own_faults_are_its_own(toy_family):
    def certified(controller):
        return epic_rl.certify(controller, family=toy_family("accidents:Lenient"), tasks=2)

    assert (
        "controller raised ZeroDivisionError: division by zero (test_values.py"
        in (certified(lambda observation: 1 / 0)["first_fault"])
    )
    assert "controller returned an action with NaN" in certified(lambda observation: [np.nan])["first_fault"]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: epic_rl.train(gymnasium.make("CartPole-v1")), "family"),
        (lambda: epic_rl.train("cartpole-uniform", settings=["train.tasks=5"]), "settings"),
        (lambda: epic_rl.train("cartpole-uniform", on_progress=True), "on_progress"),
        (lambda: epic_rl.report(["a", "b"]), "folders"),
        (lambda: epic_rl.resume({"run": "a"}), "run"),
        (lambda: epic_rl.load(None), "path"),
        (lambda: epic_rl.study("figure-1", out=3), "out"),
        (lambda: epic_rl.export("run", onnx=True), "onnx"),
        (lambda: epic_rl.evaluate("run", task="mass=2"), "task"),
        (lambda: epic_rl.certify_returns([1], 10), "return_range"),
        (lambda: epic_rl.Lifelong(toys.UNIT, toys.BIT, return_range=10), "return_range"),
        (lambda: epic_rl.Lifelong(4, 2), "observation_space"),
        (lambda: epic_rl.Lifelong(toys.UNIT, toys.BIT).learn("CartPole-v1"), "env"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, name):
    with pytest.raises(epic_rl.InputError, match=f"^{name} cannot be"):
        call()
