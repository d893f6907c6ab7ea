"""The effective sample size of a set of chains, by Geyer's initial monotone sequence."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.jit import lean_kernel

Spectra = NDArray[np.complex128]

_LAGS_AT_ONCE = 32
_DIRECT_LAGS = 192  # Beyond these, Fourier transforms are cheaper.
_PIECE = 1 << 19  # A longer chain is transformed in pieces, to bound the memory.


def effective_size(chains: Floats) -> float:
    """The ESS of a (chain, draw) array of two chains or more, which is centred in place."""
    if chains.min() == chains.max():
        return float(chains.size)
    length = chains.shape[1]
    means = chains.mean(axis=1)
    chains -= means[:, None]
    between = means.var(ddof=1)

    for products in _ever_more_products(chains):
        correlations = _correlations(products / chains.size, between, length)
        if products.size == length or (_pair_sums(correlations) <= 0).any():
            break
    if np.isnan(correlations).any():
        return math.nan
    return chains.size / max(_correlation_time(correlations, length), 1 / math.log10(chains.size))


def _ever_more_products(chains: Floats) -> Iterator[Floats]:
    """Sums of x[i] * x[i + lag] for the first lags, then for more: most chains need only a few."""
    length = chains.shape[1]
    products = np.zeros(0)
    while products.size < _DIRECT_LAGS:
        more = np.zeros(_LAGS_AT_ONCE)
        _add_lagged_products(chains, products.size, more)
        products = np.concatenate([products, more])[:length]
        yield products
        if products[-1] > 0.4 * products[0]:
            break
    yield _all_products(chains)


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
    """The same sums for every lag, from the cross spectra of pieces of each chain.

    Spectra add, so all pairs of pieces that are equally far apart share one inverse transform.
    """
    length = chains.shape[1]
    piece = min(_PIECE, *(odd << (length // odd).bit_length() for odd in (1, 3, 5, 9, 15, 25)))
    count = math.ceil(length / piece)
    spectra = np.zeros((count, piece + 1), np.complex128)
    batch = min(max((1 << 16) // length, 1), len(chains))
    transforms = np.empty((count, batch, piece + 1), np.complex128)
    for start in range(0, len(chains), batch):
        rows = chains[start : start + batch]
        own = transforms[:, : len(rows)]
        for at in range(count):
            np.fft.rfft(rows[:, at * piece : (at + 1) * piece], 2 * piece, out=own[at])
            for apart in range(at + 1):
                _add_cross_spectra(own[at - apart], own[at], spectra[apart])
    del transforms, own
    products = np.zeros((count, piece))
    for apart, spectrum in enumerate(spectra):
        circular = np.fft.irfft(spectrum)
        products[apart] += circular[:piece]
        if apart:
            products[apart - 1] += circular[piece:]
    return products.ravel()[:length]


@lean_kernel
def _add_cross_spectra(earlier: Spectra, later: Spectra, total: Spectra) -> None:
    for row in range(len(earlier)):
        for i in range(total.size):
            total[i] += earlier[row, i].conjugate() * later[row, i]
