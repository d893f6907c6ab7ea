"""Priors against SciPy, the kinds of model against each other, and bad models."""

import numba
import numpy as np
import pytest
import scipy.stats as st

import mcmc_mpi as mm
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.families import FORMS
from mcmc_mpi.model.target import evaluate_places
from tests.support import BOX, assert_same_run, gaussian

SHORT = {"sampler": "ram", "warmup": 200, "draws": 100, "chains": 11, "seed": 1, "quiet": True}
SHAPES = {"truncnorm": (0.5, 3), "loguniform": (0.1, 9), "reciprocal": (2, 3), "beta": (0.6, 4)}
SHAPES |= {"triang": (0.3,), "skewnorm": (3,), "gamma": (0.01,)}


@pytest.mark.parametrize("family", [*FORMS, "skewnorm"])
def test_log_prior_equals_scipys(family):
    kind = getattr(st, family)
    prior = kind(*SHAPES.get(family, (2.5,) * kind.numargs), loc=-1.5, scale=3)
    model = mm.Model(lambda x: 0.0, {"p": [prior] * 2, "flat": (0, 4)})
    assert bool(model.priors.uncompiled) == (family == "skewnorm")
    evaluator = Evaluator(model, None, 64, link=False)
    x = np.random.default_rng(0).uniform([[-4], [-1], [0]], [[6], [1.4], [4]], (3, 64))
    evaluator.target.x[:] = x
    assert evaluate_places(evaluator.target, 64)
    exact = prior.logpdf(x[:2]).sum(0) - np.log(4)
    np.testing.assert_allclose(evaluator.target.log_prior, exact, rtol=1e-11)


def shifted(x, data):
    z = x - data.centre
    return -(z[0] * z[0] + z[1] * z[1] + z[2] * z[2]) / data.twice, z[0], np.outer(z, z[:2])


def shifted_batch(x, data):
    z = x - data.centre
    return -(z * z).sum(1) / data.twice, z[:, 0], z[:, :, None] * z[:, None, :2]


def test_plain_vectorised_and_compiled_models_give_the_same_draws():
    def fit(function, **more):
        parameters = {"s": st.halfnorm(), "v": [st.norm(), st.skewnorm(2)]}
        data = {"centre": np.array([1.0, 0.0, -1.0]), "twice": 2}
        derived = {"first": (), "outer": (3, 2)}
        return mm.sample(
            mm.Model(function, parameters, data=data, derived=derived, **more), **SHORT
        )

    plain = fit(shifted)
    assert_same_run(plain, fit(numba.njit(shifted)))
    assert_same_run(plain, fit(shifted_batch, vectorized=True))
    assert_same_run(plain, fit(shifted, isolate=True))
    assert plain.names == ["s", "v[0]", "v[1]"]
    z = plain.draws - [1, 0, -1]
    np.testing.assert_array_equal(plain["outer"], z[..., None] * z[..., None, :2])
    priors = st.halfnorm.logpdf(plain["s"]) + st.norm.logpdf(plain["v[0]"])
    priors += st.skewnorm.logpdf(plain["v[1]"], 2)
    np.testing.assert_allclose(plain["lp"], priors - (z * z).sum(2) / 2)


def test_calls_are_counted_inside_the_support_and_may_spoil_their_argument():
    seen = []

    def function(x, data):
        assert not data.table.flags.writeable
        seen.append(x.copy())
        x[:] = -5
        return 0

    loads = []
    data = lambda: loads.append(1) or {"table": np.ones(3)}  # noqa: E731
    result = mm.sample(mm.Model(function, dict.fromkeys("abc", (0, 1)), data=data), **SHORT)
    assert result.evaluations == len(seen) < 11 * 300
    assert min(np.min(seen), result.draws.min()) > 0 and np.max(seen) < 1
    assert loads == [1]


def test_any_printable_name_is_kept(tmp_path):
    names = ["Vp/Vs", "lp", "σ²", "$a_b$"]
    model = mm.Model(gaussian, dict.fromkeys(names, (-5, 5)))
    result = mm.sample(model, output=tmp_path / "fit.h5", **SHORT)
    assert result.names == names
    np.testing.assert_array_equal(result["lp"], result.draws[:, :, 1])
    np.testing.assert_array_equal(result["Vp/Vs"], result.draws[:, :, 0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"parameters": {}}, "at least one"),
        ({"parameters": {"a": (1, 1)}}, "lower < upper"),
        ({"parameters": {"a": st.poisson(3)}}, "continuous"),
        ({"parameters": {"a": st.norm}}, "frozen"),
        ({"parameters": {"a": st.norm(0, -1)}}, "not a valid"),
        ({"parameters": {"a": st.norm([0, 1])}}, "list of priors"),
        ({"parameters": {"draw": (0, 1)}}, "is taken"),
        ({"parameters": {"a": [(0, 1)] * 2_001}}, "limit is 2,000"),
        ({"derived": {"a": ()}}, "is taken"),
        ({"derived": {"d": (0,)}}, "needs a shape"),
        ({"data": lambda: [1]}, "must return a dict"),
        ({"data": {"two words": 1}}, "can follow"),
        ({"data": {"site": "north"}}, "must be numeric"),
        ({"data": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"log_likelihood": numba.njit(lambda x: x.nothing)}, "cannot compile"),
        ({"log_likelihood": numba.njit(lambda x: (1.0, 2.0))}, "must return"),
        ({"log_likelihood": lambda x: -np.inf}, "no start with finite density"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(options, words, tmp_path):
    with pytest.raises(mm.InputError, match=words):
        model = mm.Model(**{"log_likelihood": gaussian, "parameters": BOX} | options)
        mm.sample(model, output=tmp_path / "fit.h5", **SHORT)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "derived", "words"),
    [
        (lambda x: None, None, "None for the log-likelihood"),
        (lambda x: x, None, r"shape \(3,\)"),
        (lambda x: np.inf, None, r"\+inf"),
        (lambda x: 0.0, {"d": ()}, "returned 1 values"),
        (numba.njit(lambda x: (0.0, x)), {"d": (4,)}, r"shape \(3,\) for d"),
    ],
)
def test_an_unusable_result_is_an_error_even_with_reject(function, derived, words):
    with pytest.raises(mm.ModelError, match=words):
        mm.sample(mm.Model(function, BOX, derived=derived), on_error="reject", **SHORT)
