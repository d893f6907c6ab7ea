"""The search for peaks: draws from the priors, and climbs from those that promise most.

It works in the priors' own maps, whichever ones the chains have come to use.
"""

import itertools
import math
from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats, Ints
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.ascent import Summit, ascend, side_by_side
from mcmc_mpi.samplers.adaptation.trend import above_trend
from mcmc_mpi.samplers.contract import Evaluate, Problem, Values
from mcmc_mpi.samplers.density import unbounded
from mcmc_mpi.samplers.density.fences import set_fences
from mcmc_mpi.samplers.density.mixture import Mixture, factor_of
from mcmc_mpi.samplers.state import Record, Records, State

_FIRST_BASIS = 0.1  # Of the priors' spreads.
_SAME = tuning.Linear(4, 1)  # The squared distance within which two peaks are one.
_PEAK_DOF = tuning.Linear(8, 3)  # Its shape is a guess, so its tails are heavy.
_CENTRAL = 0.2, 0.8  # Some draws keep to so much of the priors' spread, where modes tend to be.
_NEAR_SHARE, _NEAREST = 0.2, 4.0  # Others lie around a peak, from so many of its widths outwards.
_MOST_AT_ONCE = 16
_ODD = 8.0  # Robust standard deviations above the trend.
_TIES = 4  # So many equal values are a plateau.


class Effort(Record):
    draws: int
    plain_draws: int  # Those that followed the priors exactly.
    climbs: int
    calls: int
    stored: int  # Points in the survey.
    tops: int  # All that were distinct, however low.
    plateau: float  # The only log-likelihood seen so far, or NaN.


class Spot(Record):
    log_prior: float
    log_likelihood: float
    climbed: bool
    is_near: bool  # Drawn around a known peak.


class Peak(Record):
    height: float
    hits: int  # The climbs that led there. 0 in an empty row.
    is_top: bool
    is_new: bool  # The chains have yet to hear of it.


class Explored(NamedTuple):
    effort: Effort
    space: Annotated[Records, unbounded.Axis, "d"]
    centre: Annotated[Floats, "d"]  # Of the priors in z, or of what stands in for them,
    spreads: Annotated[Floats, "d"]
    x: Annotated[Floats, "spot", "d"]
    spots: Annotated[Records, Spot, "spot"]
    peaks: Annotated[Records, Peak, "peak"]
    z: Annotated[Floats, "peak", "d"]
    bases: Annotated[Floats, "peak", "d", "d"]


def exploration_sizes(d: int) -> dict[str, int]:
    return {"spot": min(2_048, max(64, 2**17 // d)), "peak": min(64, max(2, 2**17 // d**2))}


def normals_at(summits: list[Summit]) -> Mixture:
    ones, means = np.ones(len(summits)), np.array([one.z for one in summits])
    factors = np.array([factor_of(one.basis.T) for one in summits])
    return Mixture(ones / len(ones), means, factors, _PEAK_DOF(means.shape[1]) * ones)


class Explorer:
    def __init__(self, problem: Problem, state: State, generator: np.random.Generator) -> None:
        self._problem, self._generator, self._d = problem, generator, problem.dimensions
        self._known = known = state[Explored]
        self.effort, self.space, self.spreads = known.effort, known.space, known.spreads

    def start(self, space: Records, first: Mixture, x: Floats, values: Values) -> None:
        """`first` is like the priors, or like the user's starts. Those are the first spots."""
        self.space[:], self._known.centre[:], self.spreads[:] = space, first.means[0], first.spreads()
        set_fences(self.space, self._problem.priors)
        self.effort.plateau = values.log_likelihood[0]
        once = np.sort(np.unique(x, axis=0, return_index=True)[1])
        self._store(x[once], Values(*(column[once] for column in values)))

    def like_priors(self) -> Mixture:
        return Mixture.single(self._known.centre, np.diag(self.spreads), 10 + 2 * self._d)

    def wave(self, evaluate: Evaluate) -> bool:
        """The next draws and climbs of warm-up. True when they are enough."""
        effort, is_wide = self.effort, self._d <= tuning.SEARCH_DIMENSIONS
        count = tuning.AGREEING_CLIMBS if is_wide else 1
        count = max(count, min(self._climbs_wanted() - effort.climbs, effort.climbs, _MOST_AT_ONCE))
        if not self._problem.has_initial:
            if not effort.draws:
                self.survey(tuning.FIRST_DRAWS(self._d), evaluate)
            elif self._needs_more_than_a_plateau():
                self.survey(min(effort.draws, len(self._known.x)), evaluate)
            elif is_wide:
                spare = tuning.LEAST_SEARCH_CALLS(self._d) - effort.calls - count * self._climb_cost()
                self.survey(max(spare, count * tuning.DRAWS_A_CLIMB), evaluate)
            if self._needs_more_than_a_plateau():
                return False
        climbed = self.climb(count, evaluate)
        return not climbed or self._is_spent() or effort.climbs >= self._climbs_wanted()

    def go_on(self, calls: float, evaluate: Evaluate) -> None:
        """For about so many calls: draws, and climbs where they can be afforded."""
        effort, end = self.effort, self.effort.calls + calls
        while not self._problem.has_initial and (left := end - effort.calls) > tuning.DRAWS_A_CLIMB:
            self.survey(min(max(left / 2, left - self._climb_cost()), len(self._known.x)), evaluate)
            count = min((end - effort.calls) / self._climb_cost(), tuning.AGREEING_CLIMBS)
            self.climb(max(1, int(count)), evaluate, only_odd=count < 1)
            if end - effort.calls < self._climb_cost():
                return

    def calls_left(self) -> float:
        """Roughly, in warm-up."""
        climbs = max(self._climbs_wanted() - self.effort.climbs, 0)
        least = tuning.LEAST_SEARCH_CALLS(min(self._d, tuning.SEARCH_DIMENSIONS)) - self.effort.calls
        most = tuning.SEARCH_CALLS(self._d) - self.effort.calls
        return max(0, least, min(most, climbs * (self._climb_cost() + tuning.DRAWS_A_CLIMB)))

    def _climb_cost(self) -> float:
        effort = self.effort
        return (effort.calls - effort.draws + 1) / effort.climbs if effort.climbs else 40 * self._d

    def _climbs_wanted(self) -> int:
        tops = max(1, int(self.effort.tops))
        return tuning.CLIMBS_A_PEAK * tops if self._d <= tuning.SEARCH_DIMENSIONS else 1

    def _is_spent(self) -> bool:
        return bool(self.effort.calls > tuning.SEARCH_CALLS(self._d))

    def _needs_more_than_a_plateau(self) -> bool:
        plateau = float(self.effort.plateau)
        enough = tuning.PLATEAU_DRAWS[plateau < tuning.SENTINEL]
        return not math.isnan(plateau) and self.effort.draws < enough

    @property
    def is_rugged(self) -> bool:
        """Whether the calls ran out before several climbs had led to the heaviest peak."""
        hits = self._known.peaks.hits[0]
        return bool(not hits or (self._is_spent() and hits < tuning.AGREEING_CLIMBS))

    def survey(self, count: float, evaluate: Evaluate) -> None:
        """From the priors, from their middle, and around the heaviest peak."""
        priors, known, generator = self._problem.priors, self._known, self._generator
        summits, count = self.summits(), min(count, len(known.x))
        near = int(_NEAR_SHARE * count) if summits else 0
        half = math.ceil((count - near) / 2)
        # A Latin hypercube is spread evenly, and so misses less.
        strata = generator.permuted(np.tile(np.arange(half), (self._d, 2, 1)), axis=2)
        shares = ((strata + generator.uniform(1e-3, 1 - 1e-3, strata.shape)) / half).reshape(self._d, -1)
        logits = np.log(shares / (1 - shares)).T
        logits[half:] *= generator.uniform(*_CENTRAL, (half, 1))
        z = np.vstack([known.centre + self.spreads * logits, self._around(summits, near)])
        origins = np.where(np.arange(len(z))[:, None] < 2 * half, z, summits[0].z if summits else 0)
        x = unbounded.from_unbounded(self.space, z, origins)[0]
        x[: 2 * half] = np.where(priors.proper, priors.quantiles(1 / (1 + np.exp(-logits))), x[: 2 * half])
        self._store(x, evaluate(x), near)
        self.effort.draws += len(x)
        self.effort.plain_draws += half
        self.effort.calls += len(x)

    def _around(self, summits: list[Summit], count: int) -> Floats:
        """As if at all temperatures between the priors' and the peak's own."""
        if not count:
            return np.zeros((0, self._d))
        units = np.where(self._problem.priors.proper | (self.space.kind > 0), self.spreads, 0)
        units = np.where(units > 0, units, 30 * np.hypot.reduce(summits[0].basis, axis=1))
        axes, widths, _ = np.linalg.svd(summits[0].basis / units[:, None])
        hottest = np.clip(1 / np.exp(np.log(widths + 1e-300).mean()), 2 * _NEAREST, 1e4)
        heats = _NEAREST * (hottest / _NEAREST) ** self._generator.uniform(size=(count, 1))
        noise = self._generator.normal(size=(count, self._d)) / np.hypot(1 / (heats * widths), 1.5)
        return summits[0].z + noise @ axes.T * units

    def _store(self, x: Floats, values: Values, near: int = 0) -> None:
        """The newest go first. A plateau keeps a few points only, as it shows no way up."""
        known, effort, levels = self._known, self.effort, values.log_likelihood
        usable = np.isfinite(levels + values.log_prior)
        if (levels[usable] != effort.plateau).any():
            effort.plateau = math.nan
        new = np.flatnonzero(usable)
        new = new[np.argsort(_is_tied(levels[new]), kind="stable")][: len(known.x)]
        old = np.arange(effort.stored)
        old = old[np.argsort(_is_tied(known.spots.log_likelihood[old]), kind="stable")]
        old = old[: len(known.x) - len(new)]
        effort.stored, spots = len(new) + len(old), known.spots[: len(new)]
        for column in known.x, known.spots:
            column[len(new) : effort.stored] = column[old]
        known.x[: len(new)], spots.climbed, spots.is_near = x[new], False, new >= len(x) - near
        spots.log_prior, spots.log_likelihood = values.log_prior[new], levels[new]

    def summits(self) -> list[Summit]:
        """The heaviest first."""
        known = self._known
        return [
            Summit(z.copy(), float(peak.height), basis.copy(), bool(peak.is_top))
            for peak, z, basis in zip(known.peaks, known.z, known.bases, strict=True)
            if peak.hits
        ]

    def news(self) -> list[Summit]:
        """Those found since it was last asked."""
        peaks = self._known.peaks
        found = list(itertools.compress(self.summits(), peaks.is_new))
        peaks.is_new = False
        return found

    def repeat_news(self) -> None:
        self._known.peaks.is_new = True

    def climb(self, count: int, evaluate: Evaluate, *, only_odd: bool = False) -> int:
        """From at most so many spots that have not been tried. Returns how many there were."""
        known, priors, effort = self._known, self._problem.priors, self.effort
        spots, summits = known.spots[: effort.stored], self.summits()
        z, log_jacobian = unbounded.to_unbounded(self.space, known.x[: effort.stored])
        heights = spots.log_prior + spots.log_likelihood + log_jacobian
        chosen = self._promising(z, heights, summits, count, only_odd)
        spots.climbed[chosen] = True
        summits = [one for one in summits if one.is_top]
        tops, top_heights = summits and normals_at(summits), [one.height for one in summits]

        def heights_at(z: Floats, origins: Floats) -> Floats:
            x, log_jacobian = unbounded.from_unbounded(self.space, z, origins)
            values = evaluate(x)
            effort.calls += len(x)
            found = values.log_prior + values.log_likelihood + log_jacobian
            return np.where(found < math.inf, found, -math.inf)

        def is_known(z: Floats, height: float) -> bool:
            if not tops:
                return False
            near = tops.distances(z[:, None])[:, 0] < _SAME(self._d)
            return bool((near & (np.abs(np.subtract(height, top_heights)) < _SAME(self._d))).any())

        basis = np.diag(_FIRST_BASIS * self.spreads)
        limits = np.where(self.space.kind != unbounded.IDENTITY, np.maximum(self.spreads, 1), 1e60)
        limits = np.where(priors.proper & (limits == 1e60), np.maximum(priors.widths(), 1e-300), limits)
        ascents = [
            ascend(Summit(z[k], heights[k], basis), limits, tuning.CLIMB_CALLS(self._d), is_known)
            for k in chosen
        ]
        for summit in side_by_side(ascents, heights_at):
            self._enter(summit)
        effort.climbs += len(chosen)
        return len(chosen)

    def _promising(self, z: Floats, heights: Floats, summits: list[Summit], count: int, only_odd: bool) -> Ints:
        """In turn: the most above the trend, the highest, and the highest for their distance."""
        spots = self._known.spots[: len(z)]
        free, tied = ~spots.climbed, _is_tied(spots.log_likelihood)
        if (free & ~tied).any():
            free &= ~tied
        orders = [-heights]
        if summits:
            distances = normals_at(summits).distances(z.T).min(axis=0)
            if (outside := free & (distances > tuning.OUTSIDE(self._d))).any():
                free = outside
            above = np.zeros(len(z))
            x = self._known.x[: len(z)]
            above[~tied] = above_trend(self.space, x[~tied], spots.log_likelihood[~tied])
            drops = np.maximum(max(one.height for one in summits), heights.max()) - heights
            orders = [-above, np.where(spots.is_near, np.inf, -heights), drops / distances][0 if above.any() else 1 :]
            if only_odd:
                free, orders = free & ((above > _ODD) | (drops == 0)), [-above]
        ranked = [np.flatnonzero(free)[np.argsort(one[free], kind="stable")[:count]] for one in orders]
        return np.array([*dict.fromkeys(np.ravel(ranked, order="F").tolist())][:count], np.int64)

    def _enter(self, summit: Summit) -> None:
        known, summits = self._known, self.summits()
        if not math.isfinite(summit.log_mass):
            return
        place = len(summits)
        if summits:
            distances = normals_at(summits).distances(summit.z[:, None])[:, 0]
            distances[[abs(one.height - summit.height) > _SAME(self._d) for one in summits]] = np.inf
            place = int(distances.argmin()) if distances.min() < _SAME(self._d) else place
        if place < len(summits):
            known.peaks.hits[place] += 1
            if summit.height < summits[place].height + 1:
                return
        else:
            self.effort.tops += summit.is_top
            if place == len(known.peaks):
                if summit.log_mass < summits[(place := place - 1)].log_mass:
                    return
            known.peaks.hits[place] = 1
        peak = known.peaks[place]
        peak.height, peak.is_top, peak.is_new = summit.height, summit.is_top, True
        known.z[place], known.bases[place] = summit.z, summit.basis
        order = np.argsort([-one.log_mass for one in self.summits()], kind="stable")
        for column in known.peaks, known.z, known.bases:
            column[: len(order)] = column[order]


def _is_tied(levels: Floats) -> Bools:
    _, places, counts = np.unique(levels, return_inverse=True, return_counts=True)
    return np.asarray(counts[places] >= _TIES)
