"""Compares draws with exact answers, in Monte Carlo standard errors."""

import numpy as np
import scipy.stats as st

from mcmc_mpi.analysis.ess import effective_size

LIMIT = 5.0  # Standard errors. One comparison in 1.7 million exceeds it by chance.


def mean_error(values, truth):
    """How many standard errors the mean of (chain, draw) values lies from the truth."""
    values = np.array(values, float)
    spread, mean = values.std(), values.mean()
    return abs(mean - truth) / spread * np.sqrt(effective_size(values)) if spread else np.inf


def quantile_errors(draws, quantiles, probabilities=(0.05, 0.5, 0.95)):
    """(probability, quantity) errors of (chain, draw, quantity) draws against exact quantiles."""
    if len(draws) == 1:  # The ESS compares chains.
        draws = np.stack(np.split(draws[0, len(draws[0]) % 2 :], 2))
    errors = np.empty(np.shape(quantiles))
    for (row, column), exact in np.ndenumerate(quantiles):
        values, share = draws[..., column], probabilities[row]
        size = effective_size((values <= np.quantile(values, share)).astype(float))
        miss = (values <= exact).mean() - share
        errors[row, column] = abs(miss) / np.sqrt(share * (1 - share) / size)
    return errors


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
