"""What every `TaskDistribution` must do."""

import pytest
from helpers import SEEDS

from epic_rl.envs.tasks.distributions import parse_distribution
from epic_rl.envs.tasks.independent import IndependentParameters
from epic_rl.envs.tasks.rows import HeldOutMachines, TableRows
from epic_rl.envs.tasks.table import Table
from epic_rl.seeding import Purpose, Seeds


def independent(**written):
    return IndependentParameters({name: parse_distribution(name, each) for name, each in written.items()})


LOAD = {"uniform": [0, 1]}
TABLE = Table({"mass": [1.0, 2.0, 3.0, 4.0], "size": [10, 20, 30, 40]}, rows=[2, 3, 4, 5])
ROWS = TableRows(TABLE, independent(load=LOAD))
IID = {
    "independent": independent(mass={"choice": [1.0, 4.0]}, load=LOAD),
    "table": ROWS,
    "held out": HeldOutMachines(ROWS, TABLE, [[3], [0, 1]], "from a fleet", episodes=2),
}
SCHEDULED = {
    "schedule": independent(mass={"cycle": [1.0, 4.0]}, load=LOAD),
    "table in order": TableRows(TABLE, independent(load=LOAD), in_order=True),
    "table with a schedule": TableRows(TABLE, independent(load={"drift": [0, 1], "over": 9})),
}


@pytest.fixture(params=[*IID, *SCHEDULED])
def tasks(request):
    return (IID | SCHEDULED)[request.param]


def drawn(tasks, seeds=SEEDS, indices=range(40)):
    return [tasks.task(seeds, index, lifespan=9).parameters for index in indices]


def test_a_task_depends_on_its_seeds_and_index_alone(tasks):
    assert drawn(tasks, indices=range(39, -1, -1)) == drawn(tasks)[::-1]
    assert drawn(tasks, Seeds(1, Purpose.TRAIN)) != drawn(tasks)
    assert drawn(tasks, Seeds(0, Purpose.CERTIFY)) != drawn(tasks)
    assert tasks.task(SEEDS, 7).index == 7


def test_it_names_its_parameters(tasks):
    assert all(sorted(task) == tasks.names for task in drawn(tasks))
    assert "load" in tasks.description


def test_its_examples_span_it_and_keep_a_rows_values_together(tasks):
    examples = [task.parameters for task in tasks.example_tasks()]
    for name in tasks.names:
        ends = [example[name] for example in examples]
        assert all(min(ends) <= task[name] <= max(ends) for task in drawn(tasks))
    for task in examples + drawn(tasks):
        assert task.get("size", 10 * task["mass"]) == 10 * task["mass"]


@pytest.mark.parametrize("name", ["mass", "load", "new"])
def test_a_fixed_parameter_has_its_value_in_every_task(tasks, name):
    before = drawn(tasks)
    fixed = tasks.with_fixed({name: 7.5})
    assert {task[name] for task in drawn(fixed)} == {7.5}
    assert fixed.examples(name) == [7.5]
    assert fixed.names == sorted({*tasks.names, name})
    assert drawn(tasks) == before


def test_it_says_if_it_is_not_iid(tasks):
    assert (tasks.not_iid is None) == (tasks in IID.values())
