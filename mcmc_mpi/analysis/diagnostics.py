"""One variable's moments, quantiles, R-hat and ESS (Vehtari and others, 2021), as in ArviZ."""

import math
from dataclasses import dataclass

import numpy as np

from mcmc_mpi.analysis.ess import effective_size
from mcmc_mpi.analysis.ranks import add_folded_scores, normal_scores, sort_with_order
from mcmc_mpi.arrays import Floats

_PROBABILITIES = np.array([0.05, 0.5, 0.95])


@dataclass
class Diagnostics:
    """NaN stands for whatever the draws are too few, too still or too wild to give."""

    mean: float = math.nan
    sd: float = math.nan
    q05: float = math.nan
    q50: float = math.nan
    q95: float = math.nan
    mcse_mean: float = math.nan
    ess_bulk: float = math.nan
    ess_tail: float = math.nan
    r_hat: float = math.nan

    r_hat_split: float = math.nan  # `r_hat`, but also given for the two halves of one chain.
    r_hat_lasting: float = math.nan  # Counts only what both halves of a chain have in common.
    drift: float = math.nan  # The mean change from first half to second, in standard deviations,
    drift_errors: float = math.nan  # and in standard errors.


def diagnose(draws: Floats) -> Diagnostics:
    """Diagnose a (chain, draw) array."""
    if draws.size == 0 or not np.isfinite(draws).all():
        return Diagnostics()
    with np.errstate(all="ignore"):
        found = Diagnostics(mean=float(draws.mean()))
        if draws.size > 1:
            found.sd = float(draws.std(ddof=1))
        if draws.shape[1] < 4:
            found.q05, found.q50, found.q95 = np.quantile(draws, _PROBABILITIES).tolist()
            return found
        work = np.empty((2 * len(draws), draws.shape[1] // 2))
        _add_rank_statistics(found, draws, work)
        found.mcse_mean = found.sd / math.sqrt(effective_size(_split(draws, work)))
        found.ess_tail = min(
            effective_size(np.less_equal(_split(draws, work), quantile, out=work))
            for quantile in (found.q05, found.q95)
        )
    return found


def _split(draws: Floats, halves: Floats) -> Floats:
    """Copy each chain's halves into neighbouring rows, leaving out an odd middle draw."""
    half = halves.shape[1]
    halves[::2], halves[1::2] = draws[:, :half], draws[:, -half:]
    return halves


def _add_rank_statistics(found: Diagnostics, draws: Floats, work: Floats) -> None:
    count, half = work.shape
    rising, order = sort_with_order(_split(draws, work).ravel())
    sums, squares = np.zeros((2, count))
    add_folded_scores(rising, order, sums, squares)
    normal_scores(rising, order, work.ravel())
    del order
    if draws.shape[1] % 2:
        middles = np.sort(draws[:, half])
        rising = np.insert(rising, np.searchsorted(rising, middles), middles)
    found.q05, found.q50, found.q95 = _quantiles(rising).tolist()
    del rising

    # Row 0 is about the chains' locations and row 1, from the folded scores, about their widths.
    means = np.stack([work.mean(axis=1), sums / half])
    mean_squares = np.array([np.einsum("ij,ij->", work, work), squares.sum()]) / work.size
    within = np.maximum(mean_squares - (means**2).mean(axis=1), 0) * half / (half - 1)
    found.r_hat_split = _worst(np.sqrt(means.var(axis=1, ddof=1) / within + (half - 1) / half))
    found.ess_bulk = effective_size(work)
    if len(draws) > 1:
        found.r_hat = found.r_hat_split
        _compare_halves(found, means[:, ::2], means[:, 1::2], within)


def _compare_halves(found: Diagnostics, first: Floats, second: Floats, within: Floats) -> None:
    """R-hat's counterpart for many short chains, from each chain's two half means.

    Short chains' means scatter by chance, which inflates R-hat however well the pooled draws
    stand for the posterior. Chance is not shared by a chain's two halves; being stuck, or slow to
    forget the start, is. So their covariance across chains replaces the variance between chains.
    """
    chains = first.shape[1]
    centred = first - first.mean(axis=1, keepdims=True)
    lasting = (centred * second).sum(axis=1) / (chains - 1)
    found.r_hat_lasting = _worst(np.sqrt(1 + np.maximum(lasting, 0) / within))
    change = second - first
    drift = np.abs(change.mean(axis=1))
    errors = np.nan_to_num(drift / change.std(axis=1, ddof=1) * math.sqrt(chains))
    found.drift, found.drift_errors = float(drift[errors.argmax()]), float(errors.max())


def _worst(r_hats: Floats) -> float:
    # The folded one is NaN for a variable with two values, and then loses.
    return float(max(r_hats[0], r_hats[1]))


def _quantiles(rising: Floats) -> Floats:
    # Rounded step for step as in ArviZ 0.x: the last bit decides where tied draws fall.
    position = rising.size * _PROBABILITIES + (1 - _PROBABILITIES)
    above = np.floor(position.clip(1, rising.size - 1)).astype(np.int64)
    weight = (position - above).clip(0, 1)
    quantiles: Floats = (1 - weight) * rising[above - 1] + weight * rising[above]
    return quantiles
