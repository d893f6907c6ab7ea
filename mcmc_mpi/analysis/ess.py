"""The effective sample size of a set of chains, by Geyer's initial monotone sequence."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.jit import lean_kernel

Spectra = NDArray[np.complex128]

_LAGS_AT_ONCE = 32
_DIRECT_LAGS = 128  # Beyond these, Fourier transforms are cheaper.
_SHORT_PIECE = 1 << 13  # Transforms of this length stay in the processor's cache.
_LONG_PIECE = 1 << 19  # This bounds the memory for one very long chain.
_BATCH = 1 << 16


def effective_size(chains: Floats) -> float:
    """The ESS of a (chain, draw) array of two chains or more, which is centred in place."""
    if chains.min() == chains.max():
        return float(chains.size)
    length = chains.shape[1]
    means = chains.mean(axis=1)
    chains -= means[:, None]
    between = means.var(ddof=1)

    for products in _ever_more_products(chains, between):
        correlations = _correlations(products / chains.size, between, length)
        if products.size == length or (_pair_sums(correlations) <= 0).any():
            break
    if np.isnan(correlations).any():
        return math.nan
    return chains.size / max(_correlation_time(correlations, length), 1 / math.log10(chains.size))


def _ever_more_products(chains: Floats, between: float) -> Iterator[Floats]:
    """Sums of x[i] * x[i + lag] for the first lags, then for more: most chains need only a few."""
    length = chains.shape[1]
    # The scatter of the chains' means tells roughly how long they stay correlated.
    rough_time = between * length * chains.size / np.einsum("ij,ij->", chains, chains)
    products = np.zeros(0)
    while products.size < _DIRECT_LAGS and rough_time < _DIRECT_LAGS / 2:
        more = np.zeros(_LAGS_AT_ONCE)
        _add_lagged_products(chains, products.size, more)
        products = np.concatenate([products, more])[:length]
        yield products
        if products[-1] > 0.1 * products[0]:
            break
    if length > 4 * _SHORT_PIECE and rough_time < _SHORT_PIECE / 4:
        yield _transformed_products(chains, _SHORT_PIECE, _SHORT_PIECE)
    quick_length = min(odd << (length // odd).bit_length() for odd in (1, 3, 5, 9, 15, 25))
    yield _transformed_products(chains, min(quick_length, _LONG_PIECE), length)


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


def _transformed_products(chains: Floats, piece: int, lags: int) -> Floats:
    """The same sums for many lags, from the cross spectra of pieces of each chain."""
    spectra = _cross_spectra(chains, piece, math.ceil(lags / piece))
    products = np.zeros((len(spectra), piece))
    for apart, spectrum in enumerate(spectra):
        circular = np.fft.irfft(spectrum)
        products[apart] += circular[:piece]
        if apart:
            products[apart - 1] += circular[piece:]
    return products.ravel()[:lags]


def _cross_spectra(chains: Floats, piece: int, furthest: int) -> Spectra:
    """Row k is summed over all pairs of pieces that are k apart."""
    count = math.ceil(chains.shape[1] / piece)
    spectra = np.zeros((min(furthest + 1, count), piece + 1), np.complex128)
    together = min(max(_BATCH // piece, 1), count)
    batch = min(max(_BATCH // (count * piece), 1), len(chains))
    transforms = np.empty((batch, count, piece + 1), np.complex128)
    padded = np.zeros((batch, together, 2 * piece))  # NumPy's own padding is much slower.
    for start in range(0, len(chains), batch):
        rows = chains[start : start + batch]
        for first in range(0, count, together):
            target = transforms[: len(rows), first : first + together]
            pieces = padded[: len(rows), : target.shape[1]]
            for at in range(target.shape[1]):
                values = rows[:, (first + at) * piece :][:, :piece]
                pieces[:, at, : values.shape[1]] = values
                pieces[:, at, values.shape[1] : piece] = 0
            np.fft.rfft(pieces, out=target)
        _add_cross_spectra(transforms[: len(rows)], spectra)
    return spectra


@lean_kernel
def _add_cross_spectra(transforms: Spectra, spectra: Spectra) -> None:
    for row in range(len(transforms)):
        for at in range(transforms.shape[1]):
            for apart in range(min(at + 1, len(spectra))):
                earlier, later = transforms[row, at - apart], transforms[row, at]
                total = spectra[apart]
                for i in range(total.size):
                    total[i] += earlier[i].conjugate() * later[i]
