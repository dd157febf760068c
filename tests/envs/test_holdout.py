"""A machine that was trained on is never held out, and the rows of one machine are one sample."""

from pathlib import Path

import numpy as np
import pytest
from helpers import IN_PROCESS, SEEDS, SUPPORT, rows

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family

PAYS = np.random.default_rng(1).uniform(0.9, 1, 200).round(9).tolist()


def fleet(lines, header="Serial,pays", **settings):
    """A family with this table."""
    path = Path(f"fleet{len(list(Path().glob('*.csv')))}.csv")
    path.write_text("\n".join([header, *lines]), encoding="utf-8")
    labels = [name for name in header.split(",") if name.lower() not in ("pays", "cost")]
    source = {"factory": "toys:Constant", "search_path": str(SUPPORT), "horizon": 1, "return_range": [0, 1]}
    table = {"table": str(path), "ignore_columns": [] if "group" in settings else labels}
    return {"family": source | table | settings}


def loaded(*arguments, **settings):
    return load_family(resolve(fleet(*arguments, **settings), {})[0].family)


def named(numbers, name="tank-{:03}", pays=PAYS):
    return [f"{name.format(number)},{pays[number]}" for number in numbers]


def assumptions(family, trained=None):
    return [doubt.assumption for doubt in family.task_doubts([trained.split] if trained else [])]


@pytest.mark.parametrize(
    ("header", "lines", "expected"),
    [
        ("Serial,pays", named(range(40)), []),
        ("pays", [f"{pays}" for pays in PAYS], []),
        ("Serial,pays", [f"m{n},{1 + n % 5}" for n in range(40)], []),
        ("Serial,temperature,pays", [f"m{n},20.5,{PAYS[n]}" for n in range(40)], []),
        ("rig,pays", [f"{n % 8},{PAYS[n]}" for n in range(40)], ["independent:rig"]),
        ("Serial,pays", [*named(range(40)), f" TANK 7,{PAYS[99]}"], ["independent:Serial"]),
        ("pays", [f"{pays}" for pays in [*PAYS, PAYS[3]]], ["independent:pays"]),
        ("test,pays", [f"t{n},{PAYS[n % 8]}" for n in range(40)], ["independent:pays"]),
        ("pays", [f"{pays:.3f}" for pays in PAYS], []),
        ("Serial,pays", [f"m{n},{(0.49, 0.95)[n % 2]}" for n in range(40)], []),
        ("pays", [f"{(0.49, 0.95)[n % 2]}" for n in range(40)], ["independent:pays"]),
    ],
    ids=[
        *("named", "unnamed", "coarse", "measured", "repeated", "respelt", "copied row", "renamed copies"),
        *("rounded", "two models", "two unnamed rows"),
    ],
)
def test_rows_that_may_be_one_machine_are_a_doubt(header, lines, expected):
    assert assumptions(loaded(lines, header, holdout=0.5)) == expected
    assert assumptions(loaded(lines, header)) == []  # the certificate then speaks of these rows only


def test_a_parameter_that_names_machines_is_a_label_too():
    def with_labels(*labels):
        lines = [f"{labels[n % 2]},{PAYS[n]}" for n in range(40)]
        return assumptions(loaded(lines, "label,pays", holdout=0.5, ignore_columns=[]))

    assert with_labels("rig-1", "rig-2") == ["independent:label"]
    assert with_labels("steel", "brass") == []


def machines_of(tasks):
    """Row n pays PAYS[n], and is of machine n % 50."""
    return {PAYS.index(pays) % 50 for pays in tasks.values("pays")}


def test_a_machine_stays_whole_on_one_side_however_the_table_is_sorted_spelt_or_extended():
    lines = [f"Tank-{n % 50:02},{PAYS[n]}" for n in range(150)]
    trained = loaded(lines, group="serial", holdout=0.5)
    held_out = machines_of(trained.held_out)
    assert sorted([*held_out, *machines_of(trained.stream)]) == list(range(50))
    assert 15 < len(trained.held_out.rows) == len(held_out) < 35

    respelt = [f"tank {n % 50},{PAYS[n]}" for n in range(199, 30, -1)]
    edited = loaded(respelt, group="Serial", holdout=0.5)
    assert machines_of(edited.held_out) == held_out
    assert assumptions(edited, trained) == []
    assert assumptions(loaded(respelt, group="Serial", holdout=0.9), trained) == [None]


def test_machines_that_share_a_site_are_a_doubt():
    def with_sites(sites):
        lines = [f"m{n % 20},site {n % sites},{PAYS[n]}" for n in range(60)]
        return loaded(lines, "Serial,site,pays", group="Serial", ignore_columns=["site"], holdout=0.5)

    assert assumptions(with_sites(4)) == ["independent:site"]
    assert assumptions(with_sites(20)) == []


REMEASURED = [pays - 0.001 for pays in PAYS]


@pytest.mark.parametrize(
    ("header", "lines", "expected"),
    [
        ("Serial,pays", named(range(100, 140)), []),
        ("pays", [f"{pays}" for pays in PAYS[100:]], []),
        ("Serial,pays", named(range(39, -1, -1)), ["independent:Serial", "new-machines"]),
        ("unit,pays", named(range(39, 80), "Tank {}", REMEASURED), ["independent:unit"]),
        ("Serial,pays", named(range(30), "unit {}"), ["new-machines"]),
        ("PAYS", [f"{pays:.12e}" for pays in PAYS[39:]], ["new-machines"]),
        ("pays,cost", [f"{pays},{pays}" for pays in PAYS[39:]], ["new-machines"]),
        ("cost", [f"{pays}" for pays in PAYS[100:]], ["new-machines"]),
    ],
    ids=["new", "new, unnamed", "sorted", "remeasured", "renamed", "respelt", "wider", "other columns"],
)
def test_another_table_must_hold_no_machine_that_was_trained_on(header, lines, expected):
    trained = loaded(named(range(40)))
    assert assumptions(loaded(lines, header, holdout=1), trained) == expected


def test_a_policy_that_does_not_remember_its_machines_needs_the_users_word():
    name = loaded(named(range(40))).table_split.name
    (doubt,) = loaded(named(range(100, 140)), holdout=1).task_doubts([name])
    assert doubt.assumption == "new-machines"


def test_a_held_out_machine_plays_all_its_rows_and_no_others():
    lines = [f"m{n % 50},{PAYS[n]}" for n in range(100)]
    held_out = loaded(lines, group="Serial", holdout=1).held_out
    first = {held_out.task(SEEDS, 50 * turn).parameters["pays"] for turn in range(20)}
    position = held_out.rows[0] - 2
    assert first == {PAYS[position], PAYS[position + 50]}


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (named(range(9)), {"group": "Serail"}, "Did you mean 'Serial'"),
        (["a,1", ",2"], {"group": "Serial"}, "row 3"),
        (["a,1", "A,2"], {"group": "Serial", "holdout": 0.5}, "cannot split 1 machines"),
    ],
)
def test_a_group_that_cannot_be_used_is_refused(lines, settings, message):
    with pytest.raises(epic_rl.InputError, match=message):
        loaded(lines, **settings)


def test_a_verdict_counts_machines_and_waits_for_the_users_word():
    def certified(**settings):
        family = fleet([f"m{n % 50},{PAYS[n]}" for n in range(200)], holdout=1, **settings.pop("table", {}))
        family["train"] = {"workers": 0}
        return epic_rl.certify(lambda observation: 0, family=family, require=0.5, episodes=1, **settings)

    assert certified()["verdict"] == "undecided"
    assumed = certified(assume=["independent:Serial"])
    assert (assumed["verdict"], assumed["tasks"]) == ("pass", 200)
    grouped = certified(table={"group": "Serial"})
    assert (grouped["verdict"], grouped["tasks"]) == ("pass", 50)


@pytest.mark.slow
def test_a_run_and_its_policy_file_remember_their_machines():
    family = fleet([f"m{n % 50},{PAYS[n]}" for n in range(100)], group="Serial", holdout=0.5)
    settings = IN_PROCESS | {"measures.probes": 0, "certificate.tasks": 50, "certificate.episodes": 2}
    result = epic_rl.train(family, tasks=20, settings=settings, out="run")
    trained, held_out = (
        {PAYS.index(float(row["pays"])) % 50 for row in rows("run", log)}
        for log in ("tasks.csv", "heldout.csv")
    )
    assert not trained & held_out
    assert result["certificates"]["heldout"]["tasks"] == len(held_out)
    for numbers, verdict in ((range(100, 150), "pass"), (range(0, 150, 3), "undecided")):
        other = fleet(named(numbers, "M {}", REMEASURED), holdout=1) | {"train": {"workers": 0}}
        found = epic_rl.certify("run/policy.safetensors", family=other, require=0.5, episodes=1)
        assert found["verdict"] == verdict


def test_a_record_keeps_the_split_of_its_machines():
    lines = [f"m{n % 50},customer {n % 50},{PAYS[n]}" for n in range(100)]
    family = fleet(lines, "Serial,customer,pays", group="Serial", ignore_columns=["customer"], holdout=0.5)
    family["train"] = {"workers": 0}
    first = epic_rl.certify(lambda observation: 0, family=family, episodes=2, out="record")
    again = epic_rl.certify(lambda observation: 0, family="record/family.toml", episodes=2)
    assert (again["tasks"], again["mean_return"]) == (first["tasks"], first["mean_return"])
