"""An earlier run's draws as a pool of starts."""

import csv
import os
import threading

import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.run import initial
from tests.support import assert_same_run, gaussian

PRIORS = {"-a": (-10, 10), "k": [(-10, 10)] * 2}
MODEL = mm.Model(gaussian, PRIORS)
# The chains stay where they start, to the last bit.
STILL = {"sampler": "mh", "scale": 1e-30, "warmup": 0, "draws": 1, "quiet": True}


def starts(source, model=MODEL, **options):
    return mm.sample(model, initial=source, **STILL | options).draws[:, 0]


def distinct(points):
    return set(map(tuple, points))


def fit(output=None, **options):
    usual = {"sampler": "ram", "chains": 8, "warmup": 200, "draws": 1000, "seed": 1, "quiet": True}
    return mm.sample(MODEL, output=output, **usual | options)


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def save(rows, path="saved.csv", **dialect):
    with open(path, "w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.fixture(autouse=True)
def earlier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = fit("earlier.nc")
    result.export("draws.csv")
    return result


@pytest.mark.parametrize("source", ["earlier.nc", "draws.csv", "a result"])
def test_chains_get_distinct_draws_from_all_over_a_run(earlier, source):
    source = fit() if source == "a result" else source
    points = starts(source)
    assert len(distinct(points)) == 16
    assert [len(distinct(chain) & distinct(points)) for chain in earlier.draws] == [2] * 8
    np.testing.assert_array_equal(points, starts(source))
    many = starts(source, chains=400)
    assert len(distinct(many)) == 400
    np.testing.assert_allclose(many.std(0), earlier.draws.std((0, 1)), rtol=0.15)


@pytest.mark.parametrize("source", ["earlier.nc", "draws.csv"])
def test_draws_are_matched_by_name_and_kept_inside_the_priors(earlier, source):
    # About one draw in a hundred lies there.
    points = starts(source, mm.Model(gaussian, {"k": [(2.3, 10)], "-a": (-10, 10)}), chains=12)
    assert len(distinct(points)) == 12 and points[:, 0].min() > 2.3
    assert distinct(points) <= distinct(earlier.draws.reshape(-1, 3)[:, [1, 0]])


@pytest.mark.parametrize("source", ["earlier.nc", "draws.csv"])
@pytest.mark.parametrize(
    ("priors", "chains", "words"),
    [
        (PRIORS | {"new": (0, 1)}, None, "has no (column|parameter) 'new'"),
        ({"k": (-10, 10)}, None, "has no (column|parameter) 'k'"),
        (PRIORS | {"-a": (9, 10)}, None, "of 8,000 draws, 0 are .*-a is outside"),
        (PRIORS, 7000, r"use --chains \d+ or fewer"),
    ],
)
def test_a_pool_that_cannot_serve_is_refused(source, priors, chains, words):
    with pytest.raises(mm.InputError, match=words):
        starts(source, mm.Model(gaussian, priors), chains=chains)


def test_an_export_that_was_saved_again_is_still_one(earlier):
    header, *rows = rows_of("draws.csv")
    indexed = [["", *header], *([i, *row] for i, row in enumerate(rows))]
    german = [["\ufeffMy fit"], [], [name.lstrip("'") for name in header]]
    german += [[cell.replace(".", ",") for cell in row] for row in rows]
    for table, dialect in [
        (indexed, {"quoting": csv.QUOTE_ALL}),
        (german, {"delimiter": ";"}),
        ([row[:0:-1] for row in [header, *rows[::20]]], {"lineterminator": "\r"}),
    ]:
        points = distinct(starts(save(table, **dialect)))
        assert len(points) == 16 and points <= distinct(earlier.draws.reshape(-1, 3))


def test_a_long_export_is_not_read_whole_unless_to_name_a_bad_line(monkeypatch):
    read, sizes = initial.read_table, []
    monkeypatch.setattr(
        initial, "read_table", lambda *a: sizes.append(os.path.getsize(a[0])) or read(*a)
    )
    starts("draws.csv")
    assert max(sizes) < os.path.getsize("draws.csv") / 5
    rows = rows_of("draws.csv")
    for row in rows[5000:]:
        row[2] = "#VALUE!"
    with pytest.raises(mm.InputError, match=r"saved\.csv, line 5001"):
        starts(save(rows))


def test_an_export_may_come_through_a_pipe():
    os.mkfifo("pipe")
    threading.Thread(target=save, args=(rows_of("draws.csv"), "pipe"), daemon=True).start()
    assert len(distinct(starts("pipe"))) == 16


def test_one_exported_row_for_each_chain_is_a_plain_table(earlier):
    rows = rows_of("draws.csv")
    np.testing.assert_array_equal(starts(save(rows[::1000])), earlier.draws[:, -1])
    np.testing.assert_array_equal(starts(save(rows[:2])), earlier.draws[[0] * 16, 0])


def test_a_run_with_a_chain_for_each_exported_row_resumes(earlier):
    first = starts(earlier.draws[0, :40], output="new.h5")
    again = starts(save(rows_of("draws.csv")[:41]), output="new.h5", draws=2)
    np.testing.assert_array_equal(first, again)


@pytest.mark.parametrize("source", ["earlier.nc", "draws.csv"])
def test_the_same_command_resumes_and_another_pool_is_refused(source):
    whole = fit(initial=source, draws=20)
    fit("new.h5", initial=source, draws=10)
    fit("earlier.nc", draws=1500)  # The pool's own run may go on meanwhile.
    assert_same_run(whole, fit("new.h5", initial=source, draws=20))
    fit("earlier.nc", seed=2, overwrite=True).export("draws.csv")
    with pytest.raises(mm.InputError, match="--initial was"):
        fit("new.h5", initial=source, draws=20)


def test_a_run_may_replace_its_own_pool_and_then_resume(monkeypatch):
    with pytest.raises(mm.InputError, match=r"--initial was unset.*--overwrite"):
        fit("earlier.nc", initial="earlier.nc")
    whole = fit(initial="earlier.nc", draws=30)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    fit("earlier.nc", initial="earlier.nc", draws=10, overwrite=True)
    fit("earlier.nc", initial="earlier.nc", draws=20)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert_same_run(whole, fit("earlier.nc", initial="earlier.nc", draws=30, overwrite=True))


def walled(edge):
    return mm.Model(lambda x: gaussian(x) if x[0] > edge else -np.inf, PRIORS)


@pytest.mark.parametrize("vectorized", [False, True])
def test_draws_of_zero_density_are_passed_over(earlier, vectorized):
    batched = mm.Model(lambda x: np.where(x[:, 0] > 0.5, 0.0, -np.inf), PRIORS, vectorized=True)
    points = distinct(starts("draws.csv", batched if vectorized else walled(0.5)))
    assert len(points) == 16 and min(points)[0] > 0.5
    assert points <= distinct(earlier.draws.reshape(-1, 3))


def test_chains_share_what_a_pool_has_and_a_pool_with_nothing_is_refused():
    points = distinct(starts("draws.csv", walled(2.5)))
    assert len(points) < 16 and min(points)[0] > 2.5
    with pytest.raises(mm.InputError, match=r"density is zero at all .* draws tried"):
        starts("draws.csv", walled(9), output="earlier.nc", overwrite=True)
    assert mm.load("earlier.nc").draws.shape == (8, 1000, 3)


def test_a_frame_is_read_by_its_column_names():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([[3.0, 2, 1], [6, 5, 4]], columns=["k[1]", "k[0]", "-a"])
    assert starts(frame).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert starts(frame.iloc[1], chains=1).tolist() == [[4, 5, 6]]
    assert starts(pd.DataFrame(frame.to_numpy())).tolist() == [[3, 2, 1], [6, 5, 4]]
    with pytest.raises(mm.InputError, match="no column '-a'"):
        starts(frame.rename(columns={"-a": "b"}))


def test_an_export_as_a_frame_is_a_pool():
    fit().export("frame.csv")
    frame = pytest.importorskip("pandas").read_csv("frame.csv")
    for form in frame, frame.set_index(["chain", "draw"]), frame.head(500):
        points = distinct(starts(form))
        assert len(points) == 16 and points <= distinct(frame[["'-a", "k[0]", "k[1]"]].to_numpy())


@pytest.mark.parametrize("output", [None, "closed.h5"])
def test_a_closed_result_is_refused(output):
    (result := fit(output, draws=10)).close()
    with pytest.raises(mm.InputError, match="has been closed"):
        starts(result)
