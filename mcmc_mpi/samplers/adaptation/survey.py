"""Points all over the priors, and which of them a climb should start from."""

import enum
from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats, Ints
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.ascent import Summit
from mcmc_mpi.samplers.adaptation.summits import normals_at
from mcmc_mpi.samplers.adaptation.trend import above_trend
from mcmc_mpi.samplers.contract import Values
from mcmc_mpi.samplers.density import unbounded
from mcmc_mpi.samplers.density.maps import carried
from mcmc_mpi.samplers.state import Record, Records

_CENTRAL = 0.2, 0.8  # Some draws keep to so much of the priors' spread, where modes tend to be.
_IMPROPER_REACH = 3.0  # Spreads. No prior says that the model works further out.
_NEAREST = 4.0  # Others lie around a peak, from so many of its widths outwards,
_FARTHEST = 30.0  # and up to so many where a prior has no scale.
# A tail is light if its end, a normal's 6 sd, is under so many times as far out as its 3 sd.
_END, _USUAL, _LIGHT = 1e-9, 1e-3, 2.2
_TIES = 4  # So many equal values are a plateau.
_FAIR, _ABYSS = 0.2, 20.0  # The best share of the points, and a multiple of its range.
_LEAST_RANGE = 250.0  # Nats.
_FAILURE_CODE = -1e9
_SHALLOW = 0.45  # Of a squared distance. A normal drops by half.
_ODD = 8.0  # Robust standard deviations above the trend.


class Choice(enum.Enum):
    """Of the points that are worth a climb."""

    ANY = enum.auto()
    UNEXPLAINED = enum.auto()  # Clearly higher than the known peaks' normals.
    ODD = enum.auto()  # Far above the trend, or above a peak.


class Ground(NamedTuple):
    """The priors in their own maps. An improper one has the scale of the starts."""

    space: Annotated[Records, unbounded.Axis, "d"]
    centre: Annotated[Floats, "d"]
    spreads: Annotated[Floats, "d"]

    def draws(self, priors: Priors, half: int, generator: np.random.Generator) -> Floats:
        """So many x from the priors, and as many from their middle."""
        # A Latin hypercube is spread evenly, and so misses less.
        strata = generator.permuted(np.tile(np.arange(half), (len(priors), 2, 1)), axis=2)
        shares = (strata + generator.uniform(1e-3, 1 - 1e-3, strata.shape)) / half
        logits = np.log(shares / (1 - shares)).reshape(len(priors), -1).T
        logits[half:] *= generator.uniform(*_CENTRAL, (half, 1))
        z = self.centre + self.spreads * np.clip(logits, -_IMPROPER_REACH, _IMPROPER_REACH)
        improper = unbounded.from_unbounded(self.space, z, z)[0]
        return np.where(priors.proper, priors.quantiles(1 / (1 + np.exp(-logits))), improper)

    def around(
        self, priors: Priors, peak: Summit, count: int, generator: np.random.Generator
    ) -> Floats:
        """So many x, as if at all temperatures between the priors' and the peak's own."""
        has_scale = priors.proper | (self.space.kind != unbounded.IDENTITY)
        units = np.where(has_scale, self.spreads, _FARTHEST * np.hypot.reduce(peak.basis, axis=1))
        axes, widths, _ = np.linalg.svd(peak.basis / units[:, None])
        hottest = np.clip(np.exp(-np.log(widths + 1e-300).mean()), 2 * _NEAREST, 1e4)
        heats = _NEAREST * (hottest / _NEAREST) ** generator.uniform(size=(count, 1))
        noise = generator.normal(size=(count, len(units))) / np.hypot(1 / (heats * widths), 1.5)
        z = peak.z + noise @ axes.T * units
        return unbounded.from_unbounded(self.space, z, np.broadcast_to(peak.z, z.shape))[0]

    def ends(self, priors: Priors, peak: Summit) -> Floats:
        """x at the peak, with each parameter in turn far out in a light tail of its prior."""
        x = unbounded.from_unbounded(self.space, peak.z[None], peak.z[None])[0]
        marks = priors.marks(0.5, _END, 1 - _END, _USUAL, 1 - _USUAL)
        reaches = np.abs(marks[1:] - marks[0])
        is_open = np.isinf([priors.lower, priors.upper]) & (reaches[:2] < _LIGHT * reaches[2:])
        sides, columns = np.nonzero(is_open)
        x = np.repeat(x, len(sides), axis=0)
        x[np.arange(len(x)), columns] = marks[1 + sides, columns]
        return x


class Spot(Record):
    log_prior: float
    log_likelihood: float
    is_stored: bool
    is_near: bool  # Drawn around a known peak.
    is_climbed: bool


class Survey(NamedTuple):
    """The newest points first."""

    x: Annotated[Floats, "spot", "d"]
    spots: Annotated[Records, Spot, "spot"]

    def store(self, x: Floats, values: Values, near: int = 0) -> None:
        """The last ones are `near` a peak. Those on a plateau are the first to go."""
        new = np.zeros(len(x), self.spots.dtype).view(Records)
        new.log_prior, new.log_likelihood = values[:2]
        new.is_stored = np.isfinite(new.log_prior + new.log_likelihood)
        new.is_near[len(x) - near :] = True
        spots = np.concatenate([new, self.spots]).view(Records)
        kept = np.lexsort((_is_tied(spots.log_likelihood), ~spots.is_stored))[: len(self.x)]
        self.x[:], self.spots[:] = np.vstack([x, self.x])[kept], spots[kept]

    def plateau(self) -> float | None:
        """The highest log-likelihood, if it is one of many and no other shows a way up."""
        levels = self.spots.log_likelihood[self.spots.is_stored]
        is_tied = _is_tied(levels)
        has_clue = (~is_tied & (levels > _FAILURE_CODE)).any()
        return None if has_clue or not is_tied[levels.argmax()] else float(levels.max())

    def take(
        self, space: Records, peaks: list[Summit], count: int, choice: Choice
    ) -> list[tuple[Floats, float]]:
        """At most so many that have not been climbed from, each as its z and its height."""
        spots = self.spots[: self.spots.is_stored.sum()]
        z, log_jacobian = unbounded.to_unbounded(space, self.x[: len(spots)])
        heights = spots.log_prior + spots.log_likelihood + log_jacobian
        sound = ~_is_tied(spots.log_likelihood)
        sound &= ~_is_abysmal(heights, sound & ~spots.is_near)
        free, ranks = _preferably(~spots.is_climbed, sound), [-heights]
        if peaks and len(z):
            x, above = self.x[: len(z)], np.zeros(len(z))
            above[sound] = above_trend(space, x[sound], spots.log_likelihood[sound])
            distances, drops = _from_peaks(space, peaks, x, spots.log_prior + spots.log_likelihood)
            is_outside = (drops < 0) | (distances > tuning.OUTSIDE(len(space)))
            free = _preferably(free, is_outside)
            # In turn: the highest for their distance, those most above the trend, and the highest.
            ranks = [drops / distances] + [-above] * bool(above.any())
            ranks.append(np.where(spots.is_near, np.inf, -heights))
            if choice == Choice.ODD:
                free &= (above > _ODD) | (drops < 0)
            elif choice == Choice.UNEXPLAINED:
                free &= is_outside & (drops < _SHALLOW * distances)
        chosen = _in_turn(ranks, free, count)
        spots.is_climbed[chosen] = True
        return [(z[place], float(heights[place])) for place in chosen]


def _from_peaks(
    space: Records, peaks: list[Summit], x: Floats, log_density: Floats
) -> tuple[Floats, Floats]:
    """For each point, its squared distance and its drop from the peak that explains it best."""
    straight = space.copy()  # The probit bends a likelihood, and a logarithm tends not to.
    straight.kind[space.kind == unbounded.PROBIT] = unbounded.IDENTITY
    normals = normals_at(peaks)
    tops, log_jacobian = unbounded.from_unbounded(space, normals.means, normals.means)
    levels = (
        [one.height for one in peaks] - log_jacobian + unbounded.to_unbounded(straight, tops)[1]
    )
    z, log_jacobian = unbounded.to_unbounded(straight, x)
    distances = carried(normals, space, straight).distances(z.T)
    best = np.nan_to_num(levels[:, None] - distances / 2, nan=-np.inf).argmax(axis=0)
    return distances[best, np.arange(len(x))], levels[best] - log_density - log_jacobian


def _preferably(free: Bools, wanted: Bools) -> Bools:
    return free & wanted if (free & wanted).any() else free


def _in_turn(ranks: list[Floats], free: Bools, count: int) -> Ints:
    orders = [np.flatnonzero(free)[np.argsort(one[free], kind="stable")[:count]] for one in ranks]
    return np.array([*dict.fromkeys(np.ravel(orders, order="F").tolist())][:count], np.int64)


def _is_abysmal(heights: Floats, counted: Bools) -> Bools:
    """Far lower than any quadratic would fall. Such values hide a trend, and climbs take long."""
    if not counted.any():
        return counted
    fair = np.quantile(heights[counted], 1 - _FAIR)
    return np.asarray(heights < fair - _ABYSS * (heights.max() - fair + _LEAST_RANGE))


def _is_tied(levels: Floats) -> Bools:
    """In single precision, since a model may add its own prior to a code such as -1e10."""
    _, places, counts = np.unique(
        levels.astype(np.float32), return_inverse=True, return_counts=True
    )
    return np.asarray(counts[places] >= _TIES)
