"""A certificate is about the episodes that its statement describes, or it is withheld."""

import tomllib
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from helpers import EXAMPLES, IN_PROCESS, trainer_of

import epic_rl

HERE = "[train]\nworkers = 0\n"


def idle(observation):
    return 0


def stock(env, extra="", horizon=30):
    head = f"[family]\nenv = '{env}'\nhorizon = {horizon}\nreturn_range = [-100, 100]\n"
    Path("stock.toml").write_text(head + HERE + extra)
    return "stock.toml"


@pytest.mark.parametrize(
    ("extra", "workers"),
    [
        ("[family.parameters]\noutages = [6]", 0),
        ("[family.parameters]\noutages = [6]", 1),
        ("[family.parameters]\nplan = { constant = { outages = [6] } }", 0),
        ("[family.attributes]\noutages = { choice = [[6], [3, 3]] }", 0),
    ],
)
@pytest.mark.slow
def test_each_episode_gets_its_own_copy_of_a_parameter(toy_family, extra, workers):
    family = toy_family("accidents:Consumer", extra, 10, "[0, 10]")
    result = epic_rl.train(family, tasks=5, settings=IN_PROCESS | {"train.workers": workers})
    assert result["certificates"]["heldout"]["lower"] < result["heldout_return"] == 4
    stored = tomllib.loads(Path(result["run"], "config.toml").read_text())["family"]
    assert "[6]" in str(stored)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        *((source, "generator self.wind.rng") for source in ("generator", "legacy", "python")),
        ("global", "generator numpy.random"),
        ("constant seed", "generator self._np_random"),
        ("hidden", "later episodes differ"),
        ("wear", "later episodes differ"),
        ("class", "share state"),
        ("module", "share state"),
    ],
)
@pytest.mark.learns
def test_noise_that_repeats_or_state_that_is_shared_withholds(toy_family, source, cause):
    family = toy_family("accidents:Gusty", f"{HERE}[family.parameters]\nsource = '{source}'")
    result = epic_rl.certify(idle, family=family, tasks=5, fail_below=0.5, require=0)
    assert (result["passed"], result["certificates"]["failure"]["upper"]) == (False, None)
    assert cause in result["certificates"]["heldout"]["reason"]


@pytest.mark.parametrize("source", ["own", "entropy"])
@pytest.mark.learns
@pytest.mark.slow
def test_true_chance_is_bounded_but_passes_only_on_the_users_word(toy_family, source):
    family = toy_family("accidents:Gusty", f"{HERE}[family.parameters]\nsource = '{source}'")
    result = epic_rl.certify(idle, family=family, tasks=50, require=0.2)
    assert ("ignores its seed" in result["certificates"]["heldout"]["statement"]) == (source == "entropy")
    assert result["verdict"] == ("undecided" if source == "entropy" else "pass")
    if source == "entropy":
        assert epic_rl.certify(idle, family=family, tasks=50, require=0.2, assume=["true-noise"])["passed"]


def test_a_wrapper_that_learns_across_episodes_withholds(toy_family):
    family = toy_family("accidents:normalised", HERE, horizon=5, return_range="[-100, 0]")
    result = epic_rl.certify(lambda observation: [0.0], family=family, tasks=2)
    assert "later episodes differ" in result["certificates"]["heldout"]["reason"]


@pytest.mark.slow
def test_a_doubt_warns_early_keeps_the_run_and_withholds_all_three(epic, toy_family):
    family = toy_family("accidents:Gusty", "[family.parameters]\nsource = 'generator'")
    done = epic("train", family, "--tasks", 50, "--set", "train.workers=1", "--out", "run", "--json")
    assert (done.returncode, done.json["tasks"]) == (0, 50)
    assert done.stderr.index("No certificate will be given") < done.stderr.index("Training 50/50")
    assert ["self.np_random" in each["reason"] for each in done.json["certificates"].values()] == [True] * 3
    assert "same noise" in Path("run/report.html").read_text()
    assert "same noise" in epic_rl.check(family, settings=IN_PROCESS)["warnings"][0]


@pytest.mark.parametrize("written", ["{ uniform = [1.0, 50.0] }", "50.0"])
@pytest.mark.slow
def test_a_parameter_that_changed_nothing_withholds_every_certificate(written):
    family = stock("CartPole-v1", f"[family.attributes]\nmasscart = {written}\ngravity = {written}")
    result = epic_rl.train(family, tasks=2, settings=IN_PROCESS | {"measures.probes": 0})
    assert result["inert_parameters"] == ["masscart"]
    for certificate in result["certificates"].values():
        assert "'masscart' changed nothing" in certificate["reason"]
        assert "'gravity' changed" not in certificate["reason"]


def test_the_user_may_vouch_for_one_parameter_by_name(epic):
    family = stock("CartPole-v1", "[family.attributes]\nmasscart = 2.0")
    Path("push.py").write_text("def left(observation):\n    return 0\n")
    command = ("certify", "push:left", "--family", family, "--tasks", 30, "--require", -90, "--json")
    assert epic(*command, "--assume", "applies:masspole").json["verdict"] == "undecided"
    done = epic(*command, "--assume", "applies:masscart")
    assert (done.returncode, list(done.json["assumed"])) == (0, ["applies:masscart"])
    assert "user's word that the parameter 'masscart'" in done.json["certificates"]["heldout"]["statement"]


@pytest.mark.parametrize(
    ("factory", "section", "verdict"),
    [("Worn", "attributes", "undecided"), ("Worn", "parameters", "pass"), ("Serviced", "attributes", "pass")],
)
def test_an_attribute_that_the_constructor_has_used_stops_the_pass(toy_family, factory, section, verdict):
    family = toy_family(f"valves:{factory}", f"{HERE}[family.{section}]\nprice = {{ uniform = [0.8, 1] }}")
    result = epic_rl.certify("valves:half", family=family, tasks=20, require=0.1)
    assert result["verdict"] == verdict
    assert verdict == "pass" or "worked out waste from it" in result["doubts"][0]


def test_the_stock_cartpole_does_not_follow_its_poles_mass():
    (warning,) = epic_rl.check(stock("CartPole-v1", "[family.attributes]\nmasspole = 0.2"))["warnings"]
    assert "polemass_length, total_mass" in warning


def test_a_parameter_that_only_this_controller_never_feels_raises_no_doubt(toy_family):
    family = toy_family("valves:Valve", HERE + "[family.parameters]\nprice = { uniform = [0.5, 1] }")
    assert epic_rl.certify(lambda observation: [0.0], family=family, tasks=2)["doubts"] == []


@pytest.mark.parametrize(
    ("horizon", "assume", "verdict"),
    [(201, [], "undecided"), (201, ["time-limit"], "pass"), (200, [], "pass")],
)
def test_a_time_limit_before_the_horizon_stops_the_pass(toy_family, horizon, assume, verdict):
    family = toy_family("accidents:pendulum", HERE, horizon, return_range="[-7000, 0]")
    result = epic_rl.certify(lambda observation: [0.0], family=family, tasks=4, require=-6900, assume=assume)
    assert result["verdict"] == verdict


def test_a_swallowed_argument_and_an_unpaid_goal_are_named(toy_family):
    family = toy_family("accidents:Gains", HERE + "[family.parameters]\ngian = 2")
    assert epic_rl.certify(idle, family=family, tasks=2)["inert_parameters"] == ["gian"]
    alive = {"family.reward": "alive"}
    assert epic_rl.check("cartpole-goal-0.5", settings=alive)["inert_parameters"] == ["goal"]


def test_a_list_replaces_an_array_as_an_array(toy_family):
    family = toy_family("accidents:Gains", HERE + "[family.attributes]\ngains = [1, 2]")
    assert epic_rl.evaluate(idle, family=family, tasks=1)["mean_return"] == 0.75


@pytest.mark.learns
def test_a_users_mujoco_model_that_blows_up_is_broken():
    family = stock("HalfCheetah-v5", '[family.attributes]\n"model.opt.timestep" = { choice = [0.01, 0.5] }')
    result = epic_rl.certify(lambda observation: np.ones(6), family=family, tasks=12)
    heldout = result["certificates"]["heldout"]
    assert (0 < heldout["broken"] < 12, heldout["clipped_above"]) == (True, 0)
    assert "=0.5), the environment became numerically unstable" in result["first_fault"]


def test_new_masses_give_the_model_that_mujoco_derives():
    masses = [0.0, 12.0, 12.0, 8.0, 16.0]
    family = trainer_of(stock("Hopper-v5", f'[family.attributes]\n"model.body_mass" = {masses}')).family
    model, expected = family.env_factory.build({"model.body_mass": masses}), gymnasium.make("Hopper-v5")
    model, expected = model.unwrapped.model, expected.unwrapped.model
    expected.body_mass[:] = masses
    mujoco.mj_setConst(expected, mujoco.MjData(expected))
    assert model.body_subtreemass[0] == 48
    np.testing.assert_array_equal(model.dof_invweight0, expected.dof_invweight0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"model.opt.gravity" = -9.0', "give all of it"),
        ('"model.geom_friction" = [1.0, 0.1, 0.1]', "give all of it"),
        ('"model.geom_condim" = [1.5, 1, 1, 1, 1]', "whole numbers"),
        (f'"model.geom_size" = {[[0.1] * 3] * 5}', "collision bounds"),
    ],
)
def test_a_mujoco_field_that_would_give_other_physics_is_refused(line, message):
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.check(stock("Hopper-v5", f"[family.attributes]\n{line}"))


@pytest.mark.slow
def test_a_statement_gives_the_time_limit_that_applied(toy_family):
    family = toy_family("accidents:pendulum", horizon=400, return_range="[-7000, 0]")
    settings = IN_PROCESS | {"certificate.tasks": 2, "measures.probes": 0}
    certificates = epic_rl.train(family, tasks=1, draws=1, settings=settings)["certificates"]
    env = gymnasium.make("Pendulum-v1")
    agent = epic_rl.Lifelong(
        env.observation_space, env.action_space, horizon=400, return_range=(-7e3, 0), memory=2
    )
    agent.learn(env)
    for certificate in (certificates["heldout"], certificates["lifetime"], agent.certificates["lifetime"]):
        assert "at most 200 steps" in certificate["statement"]
        assert "400 steps" not in certificate["statement"]
    assert "after 200 steps" in epic_rl.check(family, settings=IN_PROCESS)["warnings"][0]


@pytest.mark.learns
def test_an_episode_that_reports_no_cost_is_not_taken_for_safe(toy_family):
    family = toy_family(
        "accidents:Silent", HERE + "[family.parameters]\nreports = { choice = [true, false] }"
    )
    failure = epic_rl.certify(idle, family=family, tasks=40, fail_cost_above=1)["certificates"]["failure"]
    assert 0 < failure["failures"] < 40
    assert f"{failure['failures']} reported no cost" in failure["statement"]


STOCK = [
    name
    for name, spec in gymnasium.registry.items()
    if any(kind in str(spec.entry_point) for kind in ("classic_control", "toy_text", "envs.mujoco"))
    and not name.endswith("-v4" if "mujoco" in str(spec.entry_point) else "?")
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env", [*STOCK, *(name for name in gymnasium.registry if name.startswith("epic/"))])
@pytest.mark.slow
def test_sound_environments_raise_no_alarm(env):
    name = env.removeprefix("epic/").removesuffix("-v0")
    varied = {family["name"]: family["parameters"] for family in epic_rl.families()["families"]}.get(name, {})
    result = epic_rl.check(stock(env), settings={"train.workers": 0, "family.parameters": varied})
    assert (result["respects_seed"], result["inert_parameters"], result["untested_parameters"]) == (
        True,
        [],
        [],
    )


@pytest.mark.parametrize("example", ["tank", "fleet", "pendulum", "heavier"])
def test_the_examples_raise_no_alarm(example):
    assert epic_rl.check(EXAMPLES / f"{example}.toml", settings={"train.workers": 0})["warnings"] == []
