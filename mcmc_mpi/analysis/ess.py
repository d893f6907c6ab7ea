"""The effective sample size of a set of chains, by Geyer's initial monotone sequence."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.jit import lean_kernel

_LAGS_AT_ONCE = 32
_DIRECT_LAGS = 128  # Beyond these, one Fourier transform of all lags is cheaper.
_TRANSFORM_BATCH = 1 << 18


def effective_size(chains: Floats) -> float:
    """The ESS of a (chain, draw) array of two chains or more, which is centred in place."""
    if chains.min() == chains.max():
        return float(chains.size)
    length = chains.shape[1]
    means = chains.mean(axis=1)
    chains -= means[:, None]
    between = means.var(ddof=1)

    # Well-mixed chains need only their first few lags.
    products = np.zeros(0)
    while True:
        more = np.zeros(_LAGS_AT_ONCE)
        _add_lagged_products(chains, products.size, more)
        products = np.concatenate([products, more])[:length]
        correlations = _correlations(products / chains.size, between, length)
        if products.size == length or (_pair_sums(correlations) <= 0).any():
            break
        if products.size >= _DIRECT_LAGS or correlations[-1] > 0.2:
            correlations = _correlations(_all_products(chains) / chains.size, between, length)
            break
    if np.isnan(correlations).any():
        return math.nan
    return chains.size / max(_correlation_time(correlations, length), 1 / math.log10(chains.size))


def _correlations(covariances: Floats, between: float, length: int) -> Floats:
    within = covariances[0] * length / (length - 1)
    correlations: Floats = 1 - (within - covariances) / (covariances[0] + between)
    correlations[0] = 1
    return correlations


def _pair_sums(correlations: Floats) -> Floats:
    return correlations[:-1:2] + correlations[1::2]


def _correlation_time(correlations: Floats, length: int) -> float:
    pairs = _pair_sums(correlations)[: max((length - 1) // 2, 1)]
    ended = pairs <= 0
    last = int(ended.argmax()) if ended.any() else pairs.size - 1
    leftover = correlations[2 * last]
    if pairs[last] < 0:
        leftover = max(leftover, 0)
    return float(2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + leftover)


@lean_kernel
def _add_lagged_products(chains: Floats, first_lag: int, sums: Floats) -> None:
    """Add up x[i] * x[i + lag] for consecutive lags. The loop over lags vectorises."""
    length = chains.shape[1] - first_lag
    for chain in range(chains.shape[0]):
        x = chains[chain]
        whole = max(length - sums.size, 0) // 8 * 8
        for i in range(0, whole, 8):
            a, b, c, d = x[i], x[i + 1], x[i + 2], x[i + 3]
            e, f, g, h = x[i + 4], x[i + 5], x[i + 6], x[i + 7]
            y = x[i + first_lag :]
            for k in range(sums.size):
                sums[k] += (a * y[k] + b * y[k + 1] + c * y[k + 2] + d * y[k + 3]) + (
                    e * y[k + 4] + f * y[k + 5] + g * y[k + 6] + h * y[k + 7]
                )
        for i in range(whole, length):
            a, y = x[i], x[i + first_lag :]
            for k in range(min(sums.size, y.size)):
                sums[k] += a * y[k]


def _all_products(chains: Floats) -> Floats:
    """The same sums for every lag. Power spectra add, so one inverse transform is enough."""
    length = chains.shape[1]
    padded = min(odd << (2 * length // odd).bit_length() for odd in (1, 3, 5, 9, 15, 25))
    power = np.zeros(padded // 2 + 1)
    batch = max(_TRANSFORM_BATCH // padded, 1)
    for start in range(0, len(chains), batch):
        parts = np.fft.rfft(chains[start : start + batch], padded).view(np.float64)
        parts *= parts
        squares = parts.sum(axis=0) if len(parts) > 1 else parts[0]
        power += squares[::2]
        power += squares[1::2]
        del parts, squares
    return np.fft.irfft(power, padded)[:length]
