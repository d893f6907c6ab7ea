"""A number as a name, a measurement, a truth value or a position, in every form of evidence."""

import math
import pickle

import numpy as np
import pytest

from mcmc_mpi import InputError
from mcmc_mpi.bayesnet import DynamicNetwork, Network, load
from mcmc_mpi.cli.main import main

TRUTH, GRADES, DEPTHS = ["true", "false"], [1, 2, 3], ["0 - 5", "5 - 10", "10 - 50"]
HUGIN = """node x {{ states = ({}); subtype = {}; state_values = ({}); }}
potential (x) {{ data = (1 1 1); }}"""


def node(states):
    return Network({"x": (states, [], [1 / len(states)] * len(states))})


def chosen(net, cases, **options):
    return net.batch(cases, "x", **options)["x"].argmax(axis=1).tolist()


def ways(net, value):
    """Each gives the position of the state that the value selects."""
    in_time = DynamicNetwork(net.nodes, {})
    yield lambda: np.argmax(list(net.query("x", {"x": value}).values()))
    yield lambda: np.argmax(list(net.marginals({"x": value})["x"].values()))
    yield lambda: np.argmax(list(net.session({"x": value}).query("x").values()))
    yield lambda: np.argmax(list(in_time.online().update({"x": value})["x"].values()))
    yield lambda: in_time.smooth({"x": [value]})["x"].argmax()
    yield lambda: np.argmax(list(in_time.unroll(2).query("x[1]", {"x[1]": value}).values()))
    for cases in [{"x": value}], {"x": [value]}, {"x": np.array([value])}, [[value]]:
        yield lambda cases=cases: chosen(net, cases)[0]
    yield lambda: chosen(net, pytest.importorskip("pandas").DataFrame({"x": [value]}))[0]


@pytest.mark.parametrize(
    ("states", "selected"),
    [
        (TRUTH, [(True, 0), (False, 1), ("1", 0), ("0", 1)]),
        (["No", "Yes"], [(1, 1), (0.0, 0), (True, 1)]),
        ([True, False], [(1, 0), (0, 1)]),
        (["1", "0"], [(1.0, 0), (True, 0), ("0.0", 1)]),
        (["State0", "State1"], [(1, 1), (0, 0)]),
        (["x2_state0", "x2_state1", "x2_state2"], [(2, 2)]),
        (["present", "not present"], [(True, 0), ("0", 1)]),
        (["low", "mid", "high"], [(2, 2), (1.0, 1)]),
        (GRADES, [(3, 2), (3.0, 2), ("2", 1)]),
        (DEPTHS, [(2.0, 0), (3, 0), (0, 0), (5, 1), (50, 2), ("7.5", 1)]),
        (["-infinity - -1", "-1 - -1", "-1 - 1e3"], [(-math.inf, 0), (-1.0, 1), (3, 2)]),
        (["<5", "5-12", "12+"], [(3, 0), (5, 1), (12, 2)]),
        (["(0, 5]", "(5, 10]"], [(5, 0), (2, 0)]),
        (["[0;5[", "[5;10]"], [(5, 1), (2, 0)]),
    ],
)
def test_a_value_selects_one_state_everywhere(states, selected):
    for value, position in selected:
        assert {way() for way in ways(node(states), value)} == {position}


@pytest.mark.parametrize(
    ("states", "value", "message"),
    [
        (TRUTH, 1, "'true' as a truth value, but 'false' as a position"),
        (["yes", "no"], 0.0, "Give True, False or the state's name"),
        (["low", "high"], True, "no state True"),
        (["low", "high"], "1", "no state '1'"),
        (GRADES, 0, "no state 0"),
        (DEPTHS, 50.5, "No interval of .* holds 50.5"),
        (DEPTHS, -1, "No interval"),
        (DEPTHS, 2, "'0 - 5' as a value, but '10 - 50' as a position"),
        (DEPTHS, np.int64(1), "'0 - 5' as a value, but '5 - 10' as a position"),
        (["present", "not present"], 1, "as a truth value"),
        (["Grade 1", "Grade 2", "Grade 3"], 1, "numbers in their names"),
        (["s1_below_5", "s2_5_10", "s3_10_up"], 2.0, "numbers in their names"),
        (["a88_20", "a19_7", "a6_2", "a1_0"], 3.0, "numbers in their names"),
        (DEPTHS, True, "no state True"),
        (["0-3_days", "4-10_days", "11-30_days"], 2, "no state 2"),
        (["0-5", "1-9"], 2, "may be '0-5' or '1-9'"),
    ],
)
def test_a_doubtful_value_is_refused_everywhere(states, value, message):
    for way in ways(node(states), value):
        with pytest.raises(InputError, match=message):
            way()


@pytest.mark.parametrize("cells", [[1, True], [True, 1], [1.0, np.True_], [1] * 200 + [True]])
def test_true_and_1_share_no_cache_entry(cells):
    for cases in {"x": cells}, [{"x": cell} for cell in cells]:
        for states in TRUTH, ["low", "high"], DEPTHS:
            with pytest.raises(InputError):
                node(states).batch(cases)
        assert chosen(node(TRUTH), cases, numbers="values") == [0] * len(cells)
        positions = [0 if isinstance(cell, bool | np.bool_) else 1 for cell in cells]
        assert chosen(node(TRUTH), cases, numbers="positions") == positions


@pytest.mark.parametrize(
    ("states", "as_values"), [(GRADES, [0, 1]), (DEPTHS, [0, 0]), (["yes", "no", "maybe"], None)]
)
def test_an_array_with_two_readings_needs_to_say_which(states, as_values):
    net, array = node(states), np.array([[1], [2 if as_values else 0]])
    tables = [] if states is GRADES else [array.tolist(), {"x": array[:, 0]}]  # There: names.
    for form in array, array.astype(float), np.ma.array(array), *tables:
        with pytest.raises(InputError, match="numbers='values' or numbers='positions'"):
            net.batch(form)
    for form in array, array.tolist(), {"x": array[:, 0]}:
        assert chosen(net, form, numbers="values") == (as_values or [0, 1])
        assert chosen(net, form, numbers="positions") == array[:, 0].tolist()


def test_simulated_cases_in_another_form_are_not_taken_for_measurements():
    net = node(DEPTHS)
    frame = pytest.importorskip("pandas").DataFrame(net.simulate(200, seed=1), columns=["x"])
    gaps = [{"x": 2}, {"x": math.nan}, {"x": "5 - 10"}]
    for form in frame, frame.astype("Int64"), frame.to_dict("records"), gaps:
        with pytest.raises(InputError, match="numbers='positions'"):
            net.batch(form)
    assert chosen(net, frame, numbers="positions") == frame["x"].tolist()
    assert set(chosen(net, frame.astype(float))) == {0}
    for cells in [2, 7], [2, 1.0]:
        assert chosen(net, {"x": cells})[0] == chosen(net, [{"x": c} for c in cells])[0] == 0


def test_an_integer_that_is_a_states_name_is_that_state_in_a_query():
    assert node(GRADES).query("x", {"x": 1})[1] == 1
    assert node(["1", "2"]).query("x", {"x": {1: 1, 2: 3}})["2"] == pytest.approx(0.75)


def test_a_float_array_reports_a_measurement_out_of_range():
    with pytest.raises(InputError, match=r"Row 1: No interval of 'x' holds 0\.0"):
        node(["1 - 5", "5 - 10", "10 - 50"]).batch(np.array([2.0, 0.0]))


@pytest.mark.parametrize("other", [["low", "high"], ["a19_7", "a6_2"], ["Grade 1", "Grade 2"]])
def test_a_column_that_can_only_be_positions_settles_an_integer_array(other):
    net = Network({"other": node(other).nodes["x"], **node(TRUTH).nodes})
    assert chosen(net, np.array([[0, 1], [1, 0]])) == [1, 0]
    with pytest.raises(InputError, match="as a position"):
        net.batch(np.array([[0.0, 1], [1, 0]]))


@pytest.mark.parametrize("units", ["kWh,", "µS/cm,-", "NTU,", "°C,none", "[furlongs],"])
def test_a_row_of_units_is_passed_over(tmp_path, units):
    net = Network({"ok": node(TRUTH).nodes["x"], **node(DEPTHS).nodes})
    (tmp_path / "cases.csv").write_text(f"x,ok\n{units}\n2,true\n7,false\n", encoding="utf-8")
    assert chosen(net, tmp_path / "cases.csv") == [0, 1]


def test_long_columns_of_integers():
    for cells in [1, 7, 40] * 50, np.array([1, 7, 40] * 50):
        assert chosen(node(DEPTHS), {"x": cells}) == [0, 1, 2] * 50
    with pytest.raises(InputError, match="Row 150: No interval"):
        node(DEPTHS).batch({"x": [7] * 150 + [-1]})


def test_an_array_with_one_reading_takes_it():
    assert chosen(node(GRADES), np.array([1, 3, 2])) == [0, 2, 1]
    assert chosen(node(GRADES), np.array([1, 0, 2])) == [1, 0, 2]
    assert chosen(node(DEPTHS), np.array([2.0, 7.5, 50])) == [0, 1, 2]
    with pytest.raises(InputError, match=r"Row 0: .*no state 0"):
        node(GRADES).batch(np.array([0, 3]))


@pytest.mark.parametrize("states", [TRUTH, GRADES, DEPTHS])
def test_simulated_cases_stay_positions(states):
    net = Network({"other": node(GRADES).nodes["x"], **node(states).nodes})
    drawn = net.simulate(40, seed=1)
    drawn = drawn[(drawn > 0).all(axis=1)]  # These are also values.
    for form in drawn, drawn.astype(float), list(drawn), np.ma.array(drawn), {"x": drawn[:, 1]}:
        assert chosen(net, form) == drawn[:, 1].tolist()
    assert chosen(net, drawn[:2, [1]], columns=["x"]) == drawn[:2, 1].tolist()
    assert type(drawn + 1) is np.ndarray


@pytest.mark.parametrize(
    ("labels", "subtype", "values", "selected"),
    [
        ('"" "" ""', "interval", "0 5 10 50", {2.0: 0, 3: 0, 10: 2, 50: 2}),
        ('"low" "mid" "high"', "interval", "-infinity 5 10 infinity", {3: 0, 5: 1, 1e9: 2}),
        ('"one" "two" "four"', "number", "1 2 4", {1.0: 0, 2.0: 1, 4: 2}),
    ],
)
def test_hugin_values_survive_saving(tmp_path, labels, subtype, values, selected):
    (tmp_path / "n.net").write_text(HUGIN.format(labels, subtype, values))
    net = load(tmp_path / "n.net")
    net.save(tmp_path / "n.bif")
    for copy in net, load(tmp_path / "n.bif"), pickle.loads(pickle.dumps(net)):
        for value, position in selected.items():
            assert {way() for way in ways(copy, value)} == {position}


def test_numbers_in_files_and_on_the_command_line(tmp_path, capsys):
    net = Network({"ok": node(TRUTH).nodes["x"], **node(DEPTHS).nodes})
    net.save(tmp_path / "n.bif")
    cases = tmp_path / "cases.csv"
    for text in "x,ok\n2,1\n7.5,0\n10 - 50,TRUE\n", "x;ok\n[mm];-\n2,0;1\n7,5;0\n1e1;1\n":
        cases.write_text(text)
        assert chosen(net, cases) == [0, 1, 2]
        assert net.batch(cases, "ok")["ok"][:, 0].tolist() == [1, 0, 1]
    cases.write_text("x,ok\n2,1\n")
    assert main(["bn", "batch", str(tmp_path / "n.bif"), str(cases), "--numbers", "positions"]) == 0
    assert capsys.readouterr().out.splitlines()[1] == "0.0,1.0,0.0,0.0,1.0"
    assert (
        main(["bn", "explain", str(tmp_path / "n.bif"), "--evidence=x=2", "--evidence=ok=0"]) == 0
    )
    assert capsys.readouterr().out.startswith("ok  false\nx   0 - 5\n")
    for row, message in ("60,1", "No interval"), ("2mm,1", "no state '2mm'"), ("mm,tru", "'mm'"):
        cases.write_text(f"x,ok\n{row}\n2,true\n")
        with pytest.raises(InputError, match=f"line 2: .*{message}"):
            net.batch(cases)


@pytest.mark.parametrize("states", [GRADES, ["1", "2", "3"]])
def test_integers_in_a_table_that_name_states_are_those_states(states):
    for table in [[1], [2]], {"x": np.array([1, 2])}, [{"x": 1}, {"x": 2}]:
        columns = {"columns": ["x"]} if table == [[1], [2]] else {}
        assert node(states).batch(table, "x", **columns)["x"].argmax(1).tolist() == [0, 1]
