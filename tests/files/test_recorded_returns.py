"""A record of returns is read as it was meant, or refused, and its statement claims no more than it shows."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import epic_rl
from epic_rl.envs.tasks.table import read_table
from epic_rl.storage.returns_file import read_returns

VALUES = [113.8, 110.3, 96.8, 90.4, 100.5, 87.6, 102.7, 89.5]  # sum 791.6, mean 98.95
BARE = "return\n" + "".join(f"{value}\n" for value in VALUES)
COUNTED = "episode,return\n" + "".join(f"{n},{value}\n" for n, value in enumerate(VALUES))
NAMED = "site,return\n" + "".join(f"{name},{value}\n" for name, value in zip("ABCDEFGH", VALUES, strict=True))
FLEET = "site,area,leak,power\nN,1.1,0.08,0.3\nS,1.2,0.1,0.4\n"


def saved(text):
    Path("sheet.csv").write_text(text, "utf-8")
    return Path("sheet.csv")


def returns_in(text, column=None, **options):
    return read_returns(saved(text), column, **options).values.tolist()


def tasks_in(text):
    known = {"area": 1.0, "leak": 1.0, "power": 1.0, "mode": "sum"}
    return read_table(saved(text), known, False, ["site"]).rows


def statements(result):
    return " ".join(each["statement"] for each in result["certificates"].values())


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (COUNTED + "\nTotal,791.6\nMean,99\nMin,87.6\nMax,113.8\n", 11),
        (COUNTED + "Keskihajonta,9.7\n", 10),
        (COUNTED + ",98.95\n", 10),
        (COUNTED.replace("4,100.5", "Välisumma,411.3\n4,100.5"), 6),
        (COUNTED.replace("return\n", "return\nΜέσος,99\n"), 2),
        (NAMED + "Mittelwert aller,98.95\n", 10),
        (NAMED + "Yhteensä,791.6\n", 10),
        (NAMED.replace("E,", "Total,5\nE,"), 6),
        (BARE + "791.6\n98.95\n", 10),
        (BARE + "791.8\n", 10),
        (BARE.replace("return\n", "return\n791.6\n"), 2),
        (BARE + "95.1\n98.52222222\n", 11),
        ("return,notes\n1.5,ok\n2.5,ok\n5,ok\n3,average\n", 5),
        ("day,return\n2026-01-01,1.5\n2026-01-02,2.5\n2026-01-03,5\nOrtalama,3\n", 5),
    ],
)
def test_a_summary_of_returns_is_refused_by_row_unless_the_file_vouches_for_it(text, row):
    with pytest.raises(epic_rl.InputError, match=f"row {row} looks like a summary.*'# no summary rows'"):
        returns_in(text)
    assert len(returns_in("# no summary rows\n" + text)) == len(text.split("\n")) - 2 - text.count("\n\n")


@pytest.mark.parametrize(
    "row",
    [
        "Total,2.3,0.18,0.7",
        "Yhteensä,2.3,0.18,0.7",
        ",2.3,0.18,0.7",
        "Moyenne,1.15,0.09,0.35",
        "Summe,2.3,0.09,0.7",
    ],
)
@pytest.mark.parametrize("rest", ["", "W,1,0.1,0.2\n"])
def test_a_summary_is_no_task(row, rest):
    with pytest.raises(epic_rl.InputError, match="row 4 looks like a summary"):
        tasks_in(f"{FLEET}{row}\n{rest}")


@pytest.mark.parametrize(
    "text",
    [
        "area,leak,power\n1,10,0.1\n2,20,0.2\n3,30,0.3\n",
        "area\n0.1\n0.2\n0.3\n0.4\n1\n",
        "area,leak\n0,0\n0,1\n1,0\n1,1\n0.5,0.5\n",
        "site,area\nlight,1\naverage,2\nheavy,3\n",
        "site,area\nmin,1\nnominal,2\nmax,4\n",
        "site,area\n101,1\n102,2\n103,4\nspare,4\n",
        "area,mode\n1,none\n3,clip\n2,mean\n",
        FLEET + "Total,1.5,0.2,0.1\nMax,1.3,0.1,0.1\n",
        'site,area\n"North, upper",1\n"two\nlines",2\n5" pipe,4\n',
    ],
)
def test_an_ordinary_table_keeps_every_row(text):
    assert len(tasks_in(text)) == len(text.replace("two\n", "").splitlines()) - 1


def test_ordinary_logs_are_not_refused():
    rng = np.random.default_rng(0)
    for size in [3, 10, 50] * 20:
        for values in (
            rng.normal(0, 50, size).round(1),
            rng.integers(0, 2, size),
            rng.integers(190, 201, size),
        ):
            rows = "".join(f"{value},200,{n / 4}\n" for n, value in enumerate(values))
            assert returns_in('#{"t_start": 1.0, "env_id": "A-v1"}\nr,l,t\n' + rows) == values.tolist()
    assert returns_in("return,notes\n9,ok\n5,ok\n9,max steps\n") == [9, 5, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('return,notes\n1,ok\n2,"odd\n3,ok\n', "row 3.*unclosed quote"),
        ('return,notes\n1,ok\n2,"\n3,"\n4,ok\n', "row 3.*stray quote"),
        ('notes,return\n"odd,2\n5 in",3\n', "row 2.*stray quote"),
        ('"return"\n"1",113.8\n"2",110.3\n', "row 2.*quote"),
        ('return\n1\n""\n2\n', "row 3.*empty.*--missing-as-broken"),
        ("episode,return\n1,5\n2,NA\n", "row 3.*--missing-as-broken"),
        ("r,l,t\n113.8,9,0.1\n11", "row 3 has fewer cells"),
        ("return\ttime\n-1.251\t0,5\n-1.431\t0,7\n", "row 2.*ambiguous"),
        ("return\n-980\n-1.250\n", "row 3.*ambiguous"),
        ("return;time\n1,251;0.5\n", "row 2.*ambiguous"),
        ("100.0,100,0.0\n107.0,101,0.25\n", "no header"),
        ("a;1\nb;2\n", "no header"),
        ("5 200\n7 200\n", "row 1.*two columns"),
        ('return,notes\n1,"odd" day\n', "row 2.*after a quote"),
        ("return\n1\n\n2\n", "row 3.*empty.*--missing-as-broken"),
        ("return\n\n1\n2\n", "row 2.*empty"),
        ("1\n\n2\n", "row 2.*empty"),
        ("r,l,t\n1,9,0.1\n,,\n2,9,0.3\n", "row 3.*empty"),
        ("Episode,return\n1,5\n2,6\n3,9\n5,7\n", "'Episode' skips from 3 to 5"),
        (",return\n0,5\n1,6\n4,9\n5,7\n", "skips from 1 to 4"),
        ("r,l7.5,20\n9,20\n8,20\n", "row 1.*run into the first episode"),
        ("return,site4,north\n9,south\n", "row 1.*run into the first episode"),
        ("return\n1\0\n", "not a text file"),
        ("return,broken\n1,perhaps\n", "row 2.*neither true nor false"),
    ],
)
def test_a_doubtful_file_is_refused(text, message):
    with pytest.raises(epic_rl.InputError, match=message):
        returns_in(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('area,site\n1,"N\n2,S\n', "row 2.*unclosed quote"),
        ('area,site\n1,"\n2,"\n', "row 2.*stray quote"),
        ('area\n1\n""\n', "row 3.*empty"),
        ("area\tsite\n1.250\t0,5\n", "row 2.*ambiguous"),
    ],
)
def test_a_doubtful_table_is_refused(text, message):
    with pytest.raises(epic_rl.InputError, match=message):
        tasks_in(text)


@pytest.mark.parametrize(
    "text",
    [
        "return\n5\n6\n9\n\n\n",
        "return\r\r\n5\r\r\n6\r\r\n9\r\r\n",
        "r,l\n5,20\n\n6,20\n\n9,20\n,\n",
        "episode,return\n1,5\n,\n2,6\n3,9\n",
        "episode_id,return\n4711,5\n93,6\n20020,9\n",
    ],
)
def test_spacing_that_hides_no_episode_is_skipped(text):
    assert returns_in(text) == [5, 6, 9]


def test_a_machines_own_count_of_episodes_shows_a_gap():
    log = "unit,episode,return\na,1,5\nb,1,7\na,2,6\nb,2,4\nb,3,9\na,{},8\n"
    assert len(returns_in(log.format(3), group="unit")) == 6
    with pytest.raises(epic_rl.InputError, match="skips from 2 to 4"):
        returns_in(log.format(4), group="unit")


def test_a_file_with_too_many_rows_is_refused_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr("epic_rl.limits.RETURN_ROWS", 3)
    assert returns_in("Title\nreturn\n5\n6\n9\n\n,\n") == [5, 6, 9]
    with pytest.raises(epic_rl.InputError, match="limit of 3"):
        returns_in('return\n"unclosed\n6\n9\n7\n')


def test_a_first_row_of_0_is_refused_where_it_could_raise_a_bound():
    with pytest.raises(epic_rl.InputError, match="pandas' header"):
        epic_rl.certify_returns(saved("0\n-5\n-6\n"), (-9, 0))
    assert epic_rl.certify_returns(saved("0\n-5\n-6\n"), (-9, 0), column="0")["episodes"] == 2


def test_three_decimals_alone_are_no_doubt():
    assert returns_in("return\n1.250\n980.000\n") == [1.25, 980]
    assert returns_in("return\n1.251\n980\n") == [1.251, 980]


def test_the_output_shows_what_was_read(epic):
    def shown(text, *flags):
        return epic("certify", "--returns", saved(text), "--range", 0, 9, *flags).stdout

    assert "Header: 'Return', in row 3. First value: '5', in row 5. Empty rows skipped: 2." in shown(
        "Title\n\nn,Return\n,\n1,5\n\n2,6\n"
    )
    series = "0\n0\n5\n6\n"
    assert "No header. First value: '0', in row 1." in shown(series)
    assert "--column 0" in shown(series)
    assert returns_in(series, "0") == [0, 5, 6]


@pytest.mark.parametrize(
    ("returns", "missing"),
    [
        ("return\n1\nBroken\n1\n", False),
        ("return,broken\n1,False\n1,True\n1,\n", False),
        ("return,broken\n1,0\n,1\n1,0\n", False),
        ("n,return\n1,1\n2,\n,\n3,1\n", True),
        ('return\n1\n""\n1\n', True),
        ("return\n1\n\n1\n\n", True),
        ("return\n1\nNaN\n1\n", True),
        ([1, "broken", 1], False),
        ([1, None, 1], True),
        (np.array([1, np.nan, 1]), True),
        (np.ma.array([1, 1, 1], mask=[0, 1, 0]), True),
    ],
)
@pytest.mark.learns
def test_a_broken_episode_scores_the_bottom_and_fails(returns, missing):
    returns = saved(returns) if isinstance(returns, str) else returns
    result = epic_rl.certify_returns(returns, (-2, 1), fail_below=-2, delta=0.5, missing_as_broken=missing)
    mean, failure = result["certificates"].values()
    floored = epic_rl.certify_returns([1, -2, 1], (-2, 1), delta=0.5)["certificates"]["heldout"]
    assert (result["tasks"], mean["broken"], failure["failures"], mean["lower"]) == (
        3,
        1,
        1,
        floored["lower"],
    )
    assert result["mean_return"] == pytest.approx(0)
    assert "or breaks" in failure["statement"]


def test_missing_values_are_broken_only_on_request(epic):
    for returns in ([1, None], [1, np.nan], np.ma.array([1, 1], mask=[0, 1])):
        with pytest.raises(epic_rl.InputError, match=r"Return 1 is nan.*missing_as_broken"):
            epic_rl.certify_returns(returns, (0, 1))
    with pytest.raises(epic_rl.InputError, match="Return 0 is inf"):
        epic_rl.certify_returns([np.inf], (0, 1), missing_as_broken=True)
    done = epic("certify", "--returns", saved('r\n""\n'), "--range", 0, 1, "--missing-as-broken", "--json")
    assert done.json["certificates"]["heldout"]["broken"] == 1


def test_a_statement_speaks_of_breaking_only_if_it_could_see_it():
    def certified(returns, **options):
        return epic_rl.certify_returns(returns, (0, 1), fail_below=0, quantile=0.5, **options)

    blind = certified([0, 1] * 9)
    assert "break" not in statements(blind)
    assert statements(certified([1] * 9, missing_as_broken=True)).count("or breaks") == 2
    assert statements(certified(saved("return,broken\n" + "1,no\n" * 9))).count("or breaks") == 2


def test_a_statement_identifies_its_returns():
    path = saved(BARE)
    assert hashlib.sha256(path.read_bytes()).hexdigest()[:12] in statements(
        epic_rl.certify_returns(path, (0, 200))
    )
    assert (
        len(
            {
                statements(epic_rl.certify_returns([0, x], (0, 1), delta=1e-9)).split("SHA-256")[1]
                for x in (0.1, 0.2)
            }
        )
        == 2
    )


def test_a_return_below_the_range_withholds_the_verdict(epic):
    path = saved("return\n" + "95\n" * 99 + "-1000\n")
    done = epic("certify", "--returns", path, "--range", 0, 100, "--require", 75)
    assert done.returncode == 1
    assert "below the range [0, 100], down to -1000" in done.stderr
    assert "(held-out): withheld (clipped mean only: at least" in done.stdout
    mean = epic_rl.certify_returns(path, (0, 100))["certificates"]["heldout"]
    assert mean["lower"] > 75
    assert "clipped" in mean["statement"].split("at least")[0]
    assert epic_rl.certify_returns([95] * 99 + [1000], (0, 100), require=75)["passed"]


def test_so_does_a_simulated_one(toy_family):
    family = toy_family("Constant", "[family.parameters]\npays = -5")
    result = epic_rl.certify(lambda observation: 0, family=family, tasks=5, require=0)
    assert (result["certificates"]["heldout"]["lower"], result["passed"]) == (0, False)
