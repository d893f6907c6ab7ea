"""Several time series in one input are kept apart, or refused."""

import numpy as np
import pytest

from mcmc_mpi import InputError
from mcmc_mpi.bayesnet import DynamicNetwork, load
from mcmc_mpi.cli.main import main
from tests.bayesnet.oracle import UMBRELLA, WET, assert_close

MODEL = DynamicNetwork(WET, {"rain": (["rain[-1]"], [[0.7, 0.3], [0.4, 0.6]])})
TABLE = {"site": ["b", "a", "b", "a", "b"], "wet": ["yes", "no", "yes", "no", "no"]}
ROWS = {"b": [0, 2, 4], "a": [1, 3]}
APART = {site: {"wet": [TABLE["wet"][row] for row in rows]} for site, rows in ROWS.items()}


@pytest.mark.parametrize(
    ("observations", "columns"),
    [
        ([{"wet": [0, 1]}, {"wet": [1, 1]}], None),
        ([{"wet": np.array([0, 0])}, {"wet": np.array([1, 0, -1])}], None),
        ([{"wet": ["no", "yes"]}, {"wet": ["no", None]}], None),
        ({"wet": [[0, 1], [1, 1]]}, None),
        ({"wet": np.array([[0, 1], [1, 1]])}, None),
        ({"wet": [[True, False], [True, True]]}, None),
        ([[0, 1], [1, 1]], ["wet"]),
        ([[0, 1], [1, 1, 0]], ["wet"]),
        ([[{"wet": 0}, {"wet": 1}], [{"wet": 1}, {"wet": 1}]], None),
        ([np.zeros((2, 2), int), np.zeros((2, 1), int)], None),
        (np.zeros((2, 3, 2), int), None),
    ],
)
def test_a_list_of_sequences_is_refused(observations, columns):
    with pytest.raises(InputError, match="For separate sequences"):
        MODEL.read(observations, columns)


def test_evident_weights_are_soft_evidence():
    expected = MODEL.smooth([{"wet": {"no": 0, "yes": 1}}, {"wet": {"no": 1, "yes": 1}}]).values
    for cells in [[0.0, 1.0], [1.0, 1.0]], [[0, 4], [1, 1]], ["yes", [1, 1]]:
        assert_close(MODEL.smooth({"wet": cells}).values, expected)


def test_named_sequences_are_separate():
    cases = MODEL.read(TABLE, sequence="site")
    for site, rows in ROWS.items():
        for question in MODEL.filter, MODEL.smooth:
            assert_close(question(cases).values[rows], question(APART[site]).values)
        assert MODEL.most_probable(cases)[site] == MODEL.most_probable(APART[site])
    ahead = MODEL.predict(cases, 2)
    assert ahead.labels == {"site": ["b", "b", "a", "a"]}
    assert_close(ahead.values, np.vstack([MODEL.predict(own, 2).values for own in APART.values()]))
    total = sum(map(MODEL.log_likelihood, APART.values()))
    assert_close([MODEL.log_likelihood(cases), MODEL.likelihood(cases)()], total)


def test_repeating_labels_are_not_chained_unless_asked():
    frame = pytest.importorskip("pandas").DataFrame(TABLE)
    for table, keep in (TABLE, "site"), (frame, "site"), (frame.set_index("site"), ()):
        with pytest.raises(InputError, match=r"separate sequences.*sequence=False"):
            MODEL.read(table, keep=keep)
        chained = MODEL.log_likelihood(MODEL.read(table, keep=keep, sequence=False))
        assert chained == MODEL.log_likelihood({"wet": TABLE["wet"]})
        assert list(MODEL.read(table, keep=keep, sequence="site").sequences) == ["b", "a"]
    with pytest.raises(InputError, match=r"no node 'site'.*sequence="):
        MODEL.smooth(TABLE)
    with pytest.raises(InputError, match="read already"):
        MODEL.read(MODEL.read(APART["a"]), sequence="site")
    with pytest.raises(InputError, match="Row 1: column 'site' names no sequence"):
        MODEL.read({"site": ["a", None], "wet": "no"}, sequence="site")


def test_merged_cells_are_not_chained():
    table = {"site": ["A", "", "B", None], "wet": ["no", "yes", "yes", "yes"]}
    with pytest.raises(InputError, match=r"have gaps.*label every row"):
        MODEL.read(table, keep="site")
    assert len(MODEL.read(table, keep="site", sequence=False)) == 4


def test_bare_rows_as_wide_as_the_network_are_slices():
    by_name = {"rain": [0, 1], "wet": [1, 1]}
    assert MODEL.log_likelihood([[0, 1], [1, 1]]) == MODEL.log_likelihood(by_name)


def test_sequences_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n.xdsl").write_text(UMBRELLA)
    (tmp_path / "days.csv").write_text("place,umbrella\ndamp,true\ndry,false\ndamp,true\n")

    def series(options, status=0):
        assert main(f"bn series n.xdsl days.csv --target rain {options}".split()) == status
        return capsys.readouterr()

    assert "line 3" in series("", 2).err
    assert "--sequence" in series("--keep place", 2).err
    assert len(series("--keep place --one-sequence").out.splitlines()) == 4
    path = series("--sequence place --mode path").out
    assert path == "place,rain\ndamp,true\ndry,false\ndamp,true\n"
    ahead = [line.split(",") for line in series("--sequence place --steps 1").out.splitlines()]
    assert [row[:2] for row in ahead] == [["place", "slice"], ["damp", "2"], ["dry", "1"]]
    dry = load("n.xdsl").predict({"place": "dry", "umbrella": ["false"]}, 1, "rain")
    assert_close(list(map(float, ahead[2][2:])), dry.values[0])
