"""Tables of tasks and files of returns, as people really save them."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import IN_PROCESS, REPEATABLE, column, contents, trainer_of

import epic_rl
from epic_rl.files.migrations.tables import StoredSheet
from epic_rl.storage.returns_file import read_returns

CLEAN = "cart_mass,pole_length\n1.5,0.25\n2,0.5\n1250.5,0.75\n"
SAVED = {
    "semicolons": "cart_mass;pole_length\r\n1,5;0,25\r\n2;0,5\r\n1.250,5;0,75\r\n",
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "letter case": CLEAN.replace("cart_mass,pole_length", " Cart Mass , POLE_LENGTH"),
    "empty lines": "\n,,,\n,cart_mass,,pole_length,\n,1.5,,0.25,\n,,,,\n,2.0,,0.5,\n\n,1250.5,,0.75,\n",
    "title": "Fleet, all sites\nExported,2026\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted commas": 'cart_mass,pole_length\n"1,5","0,25"\n2,"0,5"\n"1250,5","0,75"\n',
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "data frame": ",pole_length,cart_mass\n0,0.25,1.5\n1,0.5,2\n2,0.75,1250.5\n",
}
S = [0.9, 0.7, 0.8, 1, 0.6] * 8


def saved(text, encoding="utf-8"):
    Path("sheet.csv").write_bytes(text.encode(encoding))
    return Path("sheet.csv")


def table_of(text, encoding="utf-8"):
    return trainer_of("cartpole-uniform", {"family.table": saved(text, encoding)}).family.stream.table.columns


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_table_is_the_clean_one(form):
    assert repr(table_of(SAVED[form])) == repr(
        {"cart_mass": [1.5, 2.0, 1250.5], "pole_length": [0.25, 0.5, 0.75]}
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_windows_encodings(encoding):
    assert table_of("Flottenübersicht\n" + SAVED["semicolons"], encoding) == table_of(CLEAN)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("São Paulo", "cp1252"),
        ("20 °C", "cp1252"),
        ("Łódź", "utf-8-sig"),
        ("泵1", "utf-8"),
        ("工場", "cp932"),
    ],
)
def test_a_few_letters_among_numbers_are_decoded_as_they_were_written(name, encoding):
    log = saved("site;return\n" + f"{name};1,5\n" * 8, encoding)
    assert read_returns(log, None, group="site").groups == [name] * 8
    assert StoredSheet(log, "site".__eq__).body([0], most_rows=8).columns[0].cells == [name] * 8


@pytest.mark.slow
def test_a_saved_table_gives_the_clean_tables_run():
    for name, text in (("clean", CLEAN), ("saved", "Fleet\n" + SAVED["semicolons"])):
        result = epic_rl.train(
            "cartpole-uniform", tasks=25, out=name, settings=IN_PROCESS | {"family.table": saved(text)}
        )
    assert contents("clean", REPEATABLE) == contents("saved", REPEATABLE)
    assert "those rows only" in result["certificates"]["heldout"]["statement"]
    Path("sheet.csv").unlink()
    assert epic_rl.resume("saved", tasks=30)["tasks"] == 30


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.5\n", "long\n"), "row 3, column 'pole_length': 'long' is not a number"),
        ("Title\n\n" + CLEAN.replace("2,", ","), "row 5, column 'cart_mass': the cell is empty"),
        (CLEAN.replace("2,", "-2,"), "row 3, column 'cart_mass'.*at least"),
        (CLEAN.replace("pole_length", "pole_lenght"), "Did you mean 'pole_length'"),
        (CLEAN.replace("pole_length", "Cart_Mass"), "two columns"),
        (CLEAN.replace("0.25", "0,25"), "row 2 has 3 cells"),
        ('cart_mass,goal\n"1,250",0\n', "ambiguous"),
        ("cart_mass;goal\n1,5;0.25\n", "another decimal mark"),
        ("1,2\n3,4\n", "no header"),
        ("cart_mass\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_bad_table_names_its_cause(text, message):
    with pytest.raises(epic_rl.InputError, match=message):
        table_of(text)


@pytest.mark.slow
def test_columns_become_arguments_or_attributes_and_can_be_taken_in_order(toy_family):
    saved("Serial,PAYS,unused,lasts\nA7,0.25,1,1\nB2,0.75,2,1\n")
    family = toy_family(
        "Constant", "table = 'sheet.csv'\ntable_order = 'sequential'\nignore_columns = ['serial']"
    )
    assert trainer_of(family).family.env_factory.attributes == {"unused"}
    result = epic_rl.train(family, tasks=3, settings=IN_PROCESS)
    assert column(result["run"], "return").tolist() == [0.25, 0.75, 0.25]
    assert "taken in order" in result["certificates"]["heldout"]["reason"]


@pytest.mark.parametrize(
    "text",
    [
        "return\n1.5\n-2\n3\n",
        "1.5\n-2\n3",
        "# return\n1.5e+00\n-2.0e+00\n3\n",
        "Returns\n\nReward\n1,5\n−2\n3\n",
        '#{"t_start": 1.0, "env_id": "CartPole-v1"}\nr,l,t\n1.5,9,0.1\n-2,9,0.2\n3,9,0.3\n',
        "Seed;7\nEpisode;Episode Return\n1;1,5\n2;-2\n3;3\n",
    ],
)
def test_returns_are_found_under_their_usual_names(text):
    assert read_returns(saved(text), None).values.tolist() == [1.5, -2, 3]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "empty"),
        ("return,reward\n1,2\n", [], "--column"),
        ("score,steps\n1,2\n", [], "--column"),
        ("score,steps\n1,2\n", ["--column", "scor"], "Did you mean 'score'"),
        ("return\n1\nnan\n", [], "row 3"),
        ("return\n1\n1e999\n", [], "row 3"),
        ("crashed\n1\n2\n", [], "--column"),
        ("r,l\n1,5\n,5\n", [], "row 3"),
        ("r,l\n1,5\nr,l\n1,5\n", [], "row 3"),
        ("episode,return\n1,1\n2,0\nTotal,1\n", [], "row 4 looks like a summary"),
        ("return\n1\n", ["--delta", 1], "delta"),
        ("return\n1\n", ["--delta", "nan"], "delta"),
        ("return\n1\n", ["--range", 1, 1], "range"),
        ("return\n1\n", ["--range", 2, 1], "range"),
        ("return\n1\n", ["--deterministic"], "only with a run folder"),
    ],
)
def test_bad_returns_exit_2(epic, text, flags, message):
    done = epic("certify", "--returns", saved(text), "--range", 0, 1, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_file_gets_the_order_free_bound_in_any_order(epic):
    for values in (S, sorted(S), sorted(S, reverse=True)):
        path = saved("score\n" + "\n".join(str(200 * value - 100) for value in values))
        flags = ("--column", "Score", "--cvar", 0.5, "--cvar-threshold", 60, "--json")
        result = epic("certify", "--returns", path, "--range", -100, 100, *flags).json
        bounds = [(each["lower"] + 100) / 200 for each in result["certificates"].values()]
        assert bounds == pytest.approx([0.71835726, 0.54117501])
        assert result["order_free"] is True


def test_returns_outside_the_range_are_clipped_and_counted():
    wild = epic_rl.certify_returns([-5, 0.5, 7, 9, 0.5] * 8, (0, 1))["certificates"]["heldout"]
    tame = epic_rl.certify_returns([0, 0.5, 1, 1, 0.5] * 8, (0, 1))["certificates"]["heldout"]
    assert (wild["lower"], wild["clipped_below"], wild["clipped_above"]) == (tame["lower"], 8, 16)
    assert "8 were clipped at the bottom and 16 at the top" in wild["statement"]


def test_certifying_a_file_never_imports_jax():
    command = [sys.executable, "-X", "importtime", "-m", "epic_rl", "certify", "--returns", saved("r\n1\n")]
    done = subprocess.run([*command, "--range", "0", "1"], capture_output=True, text=True, check=True)
    assert "scipy" in done.stderr
    assert "jax" not in done.stderr


def test_a_runs_own_table_keeps_the_reading_that_it_had():
    Path("family-table.csv").write_text('cart_mass,goal,note\n1.250,1,a\n980,1,b\n981.25,2,"Total\n')
    settings = {"family.table": "family-table.csv", "family.ignore_columns": ["note"]}
    assert trainer_of("cartpole-uniform", settings).family.stream.table.columns["cart_mass"] == [
        1.25,
        980,
        981.25,
    ]


def test_a_runs_own_table_keeps_the_quotes_that_a_new_file_would_be_refused_for():
    text = 'site,area\n"Süd, upper"  ,1\n"Big" site,2\n'
    Path("family-table.csv").write_bytes(text.encode("cp1252"))
    (sites,) = StoredSheet(Path("family-table.csv"), "site".__eq__).body([0], most_rows=2).columns
    assert sites.cells == ["Süd, upper", "Big site"]
    with pytest.raises(epic_rl.InputError, match="row 2"):
        read_returns(saved(text), "area")
