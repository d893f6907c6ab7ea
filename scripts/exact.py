"""Compares draws with exact answers, in Monte Carlo standard errors."""

import numpy as np
import scipy.stats as st
from posteriors import PROBABILITIES

from mcmc_mpi.analysis.ess import effective_size

LIMIT = 5.0  # Standard errors. One comparison in 1.7 million exceeds it by chance.


def mean_error(values, truth):
    """How many standard errors the mean of (chain, draw) values lies from the truth."""
    spread, mean = np.std(values), np.mean(values)
    return abs(mean - truth) / spread * np.sqrt(_size(values)) if spread else np.inf


def quantile_errors(posterior, *runs):
    """How far the share of the runs' draws below each true quantile is off, in standard errors.

    (probability, quantity), and NaN where the posterior lacks that quantile. The errors allow for
    the reference's own.
    """
    views, errors = [*map(posterior.view, runs)], np.full_like(posterior.quantiles, np.nan)
    for row, column in np.argwhere(~np.isnan(posterior.quantiles)):
        share, exact = PROBABILITIES[row], posterior.quantiles[row, column]
        miss = np.mean([(view[..., column] <= exact).mean() for view in views]) - share
        own = sum(1 / _quantile_size(view[..., column], share) for view in views) / len(views) ** 2
        variance = share * (1 - share) * (own + 1 / posterior.reference_size)
        errors[row, column] = abs(miss) / np.sqrt(variance)
    return errors


def _quantile_size(values, share):
    return _size(values <= np.quantile(values, share))


def _size(values):
    if len(values) == 1:  # The ESS compares chains.
        values = np.stack(np.split(values[0, len(values[0]) % 2 :], 2))
    return effective_size(np.array(values, float))


def body_error(posterior, draws):
    """The worst at the 5%, 50% and 95% quantiles."""
    return quantile_errors(posterior, draws)[1:-1].max()


def assert_right(posterior, result):
    """The run has converged, to the exact quantiles or the exact weights of the modes."""
    assert result.converged, result.warnings
    if posterior.mode_of is None:
        errors = quantile_errors(posterior, result.draws)
    else:
        modes, weights = posterior.mode_of(result.draws), enumerate(posterior.mode_weights)
        errors = np.array([mean_error(modes == k, weight) for k, weight in weights if weight])
    assert errors.max() < LIMIT, errors.round(1)


def invariance_error(moved, fresh):
    """The largest difference between two sets of independent (n, d) points, in standard errors.

    `moved` began as exact draws and then took steps of a kernel; `fresh` are other exact draws.
    Each coordinate is compared by rank and by folded rank, as are neighbours' products and the
    distance from the centre. Append a column for any other statistic, such as the log density.
    """
    both = np.vstack([moved, fresh])
    scores = st.norm.ppf(st.rankdata(both, axis=0) / (len(both) + 1))
    radius = (scores**2).sum(axis=1, keepdims=True)
    features = np.hstack([scores, scores**2, scores * np.roll(scores, 1, axis=1), radius])
    first, second = features[: len(moved)], features[len(moved) :]
    variance = first.var(axis=0) / len(first) + second.var(axis=0) / len(second)
    return float(np.max(np.abs(first.mean(axis=0) - second.mean(axis=0)) / np.sqrt(variance)))
