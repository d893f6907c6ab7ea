"""Compares draws with exact answers, in Monte Carlo standard errors."""

import numpy as np
import scipy.stats as st
from posteriors import PROBABILITIES

from mcmc_mpi.analysis.ess import effective_size

LIMIT = 5.0  # Standard errors. One comparison in 1.7 million exceeds it by chance.


def mean_error(values, truth):
    """How many standard errors the mean of (chain, draw) values lies from the truth."""
    values = np.array(values, float)
    spread, mean = values.std(), values.mean()
    return abs(mean - truth) / spread * np.sqrt(effective_size(values)) if spread else np.inf


def quantile_misses(draws, quantiles, probabilities=PROBABILITIES, reference_size=np.inf):
    """By how much the share of (chain, draw, quantity) draws below each true quantile is too large.

    Gives that and its variance, each (probability, quantity), and NaN where the truth is. A
    reference that comes from draws has its own error, by their effective `reference_size`.
    """
    if len(draws) == 1:  # The ESS compares chains.
        draws = np.stack(np.split(draws[0, len(draws[0]) % 2 :], 2))
    misses, variances = np.full((2, *np.shape(quantiles)), np.nan)
    for row, column in np.argwhere(~np.isnan(quantiles)):
        values, share = draws[..., column], probabilities[row]
        size = effective_size((values <= np.quantile(values, share)).astype(float))
        misses[row, column] = (values <= quantiles[row][column]).mean() - share
        variances[row, column] = share * (1 - share) * (1 / size + 1 / reference_size)
    return misses, variances


def quantile_errors(*arguments, **options):
    """The same misses, in standard errors."""
    misses, variances = quantile_misses(*arguments, **options)
    return np.abs(misses) / np.sqrt(variances)


def assert_right(posterior, result):
    """The run has converged, to the exact quantiles or the exact weights of the modes."""
    assert result.converged, result.warnings
    if posterior.mode_of is None:
        errors = quantile_errors(posterior.view(result.draws), posterior.quantiles)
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
