"""Batches against single queries, and the forms that cases come in."""

import io

import numpy as np
import pytest
from hypothesis import given, settings

from mcmc_mpi import InputError
from mcmc_mpi.bayesnet import ImpossibleEvidence, Network
from tests.bayesnet.oracle import WET, assert_close, generators, random_definition, random_evidence

NET = Network(WET | {"alarm": (["true", "false"], ["wet"], [[0.0, 1.0], [0.7, 0.3]])})
CASES = [{"wet": "yes"}, {"alarm": "false"}, {"wet": "no", "alarm": "false"}]
EXPECTED = [list(NET.query("rain", case).values()) for case in CASES]


@settings(max_examples=50)
@given(generators)
def test_batches_match_single_queries(generator):
    definition = random_definition(generator)
    net, soft = Network(definition), generator.choice([0, 0, 0.1])
    cases = [random_evidence(generator, definition, soft) for _ in range(generator.choice([5, 45]))]
    targets = list(definition)[: generator.integers(1, 5)]
    found = net.batch(cases, targets, on_impossible="nan")
    for row, case in zip(found.values, cases, strict=True):
        if net.is_possible(case):
            assert_close(row, [p for name in targets for p in net.query(name, case).values()])
        else:
            assert np.isnan(row).all()


def test_cases_too_unlikely_for_plain_arithmetic():
    sensors = {f"s{i}": (["a", "b"], ["rain"], [[1, 1e-90], [1, 2e-90]]) for i in range(5)}
    found = Network(WET | sensors).batch([dict.fromkeys(sensors, "b")] * 40, "rain")
    assert_close(found["rain"], [[1 / 9, 8 / 9]] * 40)


def test_arrays_and_frames():
    labels = [["yes", ""], ["", "false"], ["no", "false"]]
    for form in np.array(labels), labels, np.array([[1, -1], [-1, 1], [0, 1]], np.int8):
        found = NET.batch(form, "rain", columns=["wet", "alarm"], numbers="positions")
        assert_close(found["rain"], EXPECTED)
    frame = pytest.importorskip("pandas").DataFrame(CASES).assign(id=[7, 8, 9])
    for form in frame, frame.convert_dtypes():
        found = NET.batch(form, "rain", keep=["id"])
        assert_close(found["rain"], EXPECTED)
        assert found.labels == {"id": [7, 8, 9]}
    assert NET.batch(CASES)[0]["wet"] == {"no": 0, "yes": 1}
    assert len(NET.batch([])) == 0


@pytest.mark.parametrize(
    "text",
    [
        "wet,alarm\nyes,\n,false\nno,false\n",
        "\ufeffWET;Alarm\r\nYes;NA\r\n?;FALSE\r\nno;False\r\n\r\n",
        "Cases of May\n\nalarm\twet\n\tyes\n\nfalse\t\nfalse\tno",
        ",wet,alarm\n0,yes,\n1,,false\n,,\n2,no,false\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    assert_close(NET.batch(tmp_path / "cases.csv", "rain")["rain"], EXPECTED)


@pytest.mark.parametrize(
    ("text", "observed"),
    [
        ("wet,alarm\n,\nyes,\n,\nyes,\n,\n", [0, 1, 0, 1, 0]),
        ("wet\n\nyes\n\nyes\n\n", [0, 1, 0, 1]),
        ('wet\nyes\n""\n', [1, 0]),
    ],
)
def test_empty_rows_are_cases_with_nothing_observed(tmp_path, text, observed):
    (tmp_path / "cases.csv").write_text(text)
    assert list(NET.batch(tmp_path / "cases.csv", "wet")["wet"][:, 1] == 1) == observed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wet,alram\nyes,true\n", "no node 'alram'. Did you mean 'alarm'"),
        ("wet,alarm\nyes,true\nyse,true\n", "line 3: Node 'wet' has no state 'yse'. Did you mean"),
        ("wet,alarm\nyes,true\nno,true\n", "line 3: The evidence is impossible"),
        ("wet,WET\nyes,no\n", "repeated or ambiguous"),
        ("wet,alarm\n", "no evidence"),
        ("wet,,alarm\nyes,no,true\n", "column 2 has values but no name"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        NET.batch(tmp_path / "cases.csv")


def test_bad_arrays():
    with pytest.raises(InputError, match="Row 1: 2 is not the position of a state of 'wet'"):
        NET.batch(np.array([[0], [2]]), columns=["wet"])
    with pytest.raises(InputError, match="should have 3 columns"):
        NET.batch(np.zeros((4, 2), int))
    with pytest.raises(ImpossibleEvidence, match="Row 50"):
        NET.batch([{}] * 50 + [{"wet": "no", "alarm": "true"}], "rain")


def test_written_text_is_no_formula():
    net, file = Network({"=a": (["x"], [], [1])}), io.StringIO()
    net.batch([{"id": "@cmd"}], keep=["id"]).write_csv(file)
    assert file.getvalue() == "id,'=a=x\n'@cmd,1.0\n"


def test_written_numbers_keep_every_digit():
    cases = [*CASES, {"wet": "no", "alarm": "true"}] * 2000
    for keep in [], ["id"]:
        rows = [case | dict.fromkeys(keep, 7) for case in cases]
        found, file = NET.batch(rows, keep=keep, on_impossible="nan"), io.StringIO()
        found.write_csv(file)
        written = np.loadtxt(file.getvalue().splitlines(), delimiter=",", skiprows=1)
        np.testing.assert_array_equal(written[:, len(keep) :], found.values)


def test_masked_values_are_not_observed():
    hidden = [[0, 1], [1, 0], [0, 0]]
    truths = [[True, True], [False, False], [False, False]]
    numbers = np.ma.array([[1, 0], [0, 1], [0, 1]], mask=hidden)
    found = NET.batch(numbers, "rain", columns=["wet", "alarm"], numbers="positions")
    assert_close(found["rain"], EXPECTED)
    for data in truths, [["yes", "true"], ["no", "false"], ["no", "false"]]:
        array = np.ma.array(data, mask=hidden)
        assert_close(NET.batch(array, "rain", columns=["wet", "alarm"])["rain"], EXPECTED)
        rows = [{"wet": wet, "alarm": alarm} for wet, alarm in array]
        for form in rows, {"wet": array[:, 0], "alarm": array[:, 1]}:
            assert_close(NET.batch(form, "rain")["rain"], EXPECTED)
        assert_close(NET.query("rain", rows[0]), EXPECTED[0])


def test_record_arrays_and_pandas_values():
    records = np.array([("yes", ""), ("", "false")], [("wet", "U5"), ("alarm", "U5")])
    assert_close(NET.batch(records, "rain")["rain"], EXPECTED[:2])
    pd = pytest.importorskip("pandas")
    row = pd.Series({"wet": "yes", "alarm": pd.NA}, dtype=object)
    assert_close(NET.batch([dict(row)], "rain")["rain"], EXPECTED[:1])
    assert_close(NET.session(row).query("rain"), EXPECTED[0])
    by_name = pd.Series({"yes": 4, "no": 1})
    assert NET.query("rain", {"wet": by_name}) == NET.query("rain", {"wet": [1, 4]})


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ({"wet": ["yes"]}, {"columns": ["rain"]}, "`columns` is for an array"),
        (CASES, {"keep": "id"}, "no column 'id'"),
        (np.zeros((1, 3)), {"keep": "id"}, "no column 'id'"),
        ({"wet": "yes"}, {}, "a list of values"),
        ([{"wet": {"no": 1, "yes": 2, 1: 3}}], {}, "for each of its 2 states, but it is {'no'"),
    ],
)
def test_nothing_given_is_passed_over(cases, options, message):
    with pytest.raises(InputError, match=message):
        NET.batch(cases, **options)
