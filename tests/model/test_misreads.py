"""Values that would be taken for others: masked ones, indices out of bounds, a failing prior."""

import functools
import re

import numba
import numpy as np
import pytest

import mcmc_mpi as mm
from tests.support import BOX, assert_same_run, gaussian

SHORT = {"sampler": "mh", "scale": 1, "warmup": 20, "draws": 50, "seed": 1, "quiet": True}


def cut(x):
    return np.nan if x[0] > 1 else gaussian(x)


@pytest.mark.parametrize(
    "model",
    [
        mm.Model(lambda x: np.ma.masked if x[0] > 1 else gaussian(x), BOX),
        mm.Model(lambda x: np.ma.array([gaussian(x)], mask=x[0] > 1), BOX),
        mm.Model(
            lambda x: np.ma.array([gaussian(row) for row in x], mask=x[:, 0] > 1),
            BOX,
            vectorized=True,
        ),
    ],
)
def test_a_masked_log_likelihood_is_nan(model):
    result, plain = mm.sample(model, **SHORT), mm.sample(mm.Model(cut, BOX), **SHORT)
    assert_same_run(result, plain)
    assert result.summary()["nans"] == plain.summary()["nans"] > 0


def test_masked_derived_values_are_nan():
    counts = np.ma.array([1, 2, -9999], mask=[0, 0, 1])
    model = mm.Model(
        lambda x: (gaussian(x), counts[2], counts, [counts, counts]),
        BOX,
        derived={"one": (), "row": 3, "rows": (2, 3)},
    )
    result = mm.sample(model, **SHORT)
    assert np.isnan(result["one"]).all()
    np.testing.assert_array_equal(result["row"][3, 7], [1, 2, np.nan])
    np.testing.assert_array_equal(result["rows"][3, 7], [[1, 2, np.nan]] * 2)


def test_masked_data_within_a_list_is_refused():
    data = {"flow": [np.ma.array([1.0, -9999.0], mask=[0, 1])]}
    with pytest.raises(mm.InputError, match="masked"):
        mm.sample(mm.Model(lambda x, _: 0.0, BOX, data=data), **SHORT)


@numba.njit
def total(values, count):
    found = 0.0
    for index in range(count):
        found += values[index]
    return found


class Simulator:
    def __init__(self, count):
        self.count = count

    def __call__(self, x, data):
        return -x @ x + 0 * total(data.rain, self.count)


def guarded(table, count, x, data):
    try:
        return -x @ x + 0 * table["kernels"][0](data.rain, count)
    except Exception:
        return -np.inf


def indexing(count):
    @numba.njit("float64(float64[::1])")
    def typed(x):
        return x[count - 1]

    return {
        "no loop": numba.njit(lambda x, data: -np.sum(x * x) + 0 * data.rain[count - 1]),
        "helper": numba.njit(lambda x, data: -np.sum(x * x) + 0 * total(data.rain, count)),
        "past a wall": numba.njit(lambda x, data: -np.inf if x[0] < 5 else typed(x)),
        "python": Simulator(count),
        "hidden": functools.partial(guarded, {"kernels": (total,)}, count),
    }


@pytest.mark.parametrize("kind", ["no loop", "helper", "past a wall", "python", "hidden"])
def test_an_index_past_the_end_is_an_error_even_if_failures_are_rejected(kind):
    def fit(count):
        model = mm.Model(indexing(count)[kind], BOX, data={"rain": np.ones(3)}, isolate=False)
        return mm.sample(model, on_error="reject", **SHORT)

    with pytest.raises(mm.ModelError, match="out of bounds at a="):
        fit(4)
    assert fit(3).complete and not total.targetoptions["boundscheck"]


def test_the_check_of_a_python_model_counts_as_a_call():
    calls = []
    model = mm.Model(lambda x: calls.append(1) or -total(x * x, 3), BOX, isolate=False)
    assert mm.sample(model, **SHORT).evaluations == len(calls)


@pytest.mark.parametrize(("edge", "share"), [(0, 0.5), (-6, 0.2)])
def test_the_share_of_the_prior_that_fails_is_reported(edge, share):
    model = mm.Model(lambda x: np.nan if x[0] < edge else gaussian(10 * (x - 5)), BOX)
    result = mm.sample(model, seed=1, quiet=True)
    text = " ".join(result.warnings)
    percent, draws = re.search(r"about ([\d.]+)% of the prior \(\d+ of (\d+)", text).groups()
    assert int(draws) >= 50 and "too few" not in text
    assert abs(float(percent) / 100 - share) < 4 * (share * (1 - share) / int(draws)) ** 0.5


def test_a_random_walk_reports_its_starts_and_tries_nothing_more():
    model = mm.Model(lambda x: np.nan if x[0] < 0 else gaussian(x), BOX)
    result = mm.sample(model, **SHORT | {"chains": 200})
    percent = re.search(r"about (\d+)% of the prior, its tails aside", result.warnings[-1])[1]
    assert abs(int(percent) - 50) < 10 and result.summary()["prior_draws"] == 0


def test_failures_in_tails_that_no_start_reaches_count_too():
    priors = {"x": [(-10, 10)] * 10}
    model = mm.Model(lambda x: np.nan if np.abs(x).max() > 9.6 else 0.0, priors)
    summary = mm.sample(
        model, **SHORT | {"sampler": "auto", "scale": None, "chains": 256}
    ).summary()
    share, draws = 1 - 0.96**10, summary["prior_draws"]
    assert abs(summary["prior_draws_lost"] - share * draws) < 4 * (share * draws) ** 0.5


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a/b", "a\N{DIVISION SLASH}b"),
        ("a/b", "a\N{DIVISION SLASH}b_dim_0"),
        ("a", "a[1]"),
        ("=a", "'=a"),
    ],
)
def test_names_that_the_file_or_an_export_would_confuse_are_refused(first, second):
    with pytest.raises(mm.InputError, match="is taken"):
        mm.Model(gaussian, {second: (0, 1)}, derived={first: 2})
