"""The points that warm-up has seen, and their weights at any inverse temperature."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats, Ints
from mcmc_mpi.samplers.density.fitting import held_out
from mcmc_mpi.samplers.tracks import Trail


class Seen(NamedTuple):
    """A row for each point, the newest round first. All densities are of x."""

    x: Annotated[Floats, "d"]
    log_prior: Floats
    log_reference: Floats
    log_likelihood: Floats
    log_source: Floats  # Of the density that it was drawn from.
    round: Ints  # 0 in an empty row.
    worth: Floats  # The independent draws that it stands for.
    held_out: Bools

    @classmethod
    def of(cls, trail: Trail, round: int) -> "Seen":
        """From a (chain, time) trail, as if each point were an independent draw of the base."""
        point = trail.point.ravel()
        return cls(
            trail.x.reshape(len(point), -1),
            point.log_prior,
            point.log_reference,
            point.log_likelihood,
            point.log_base - point.log_jacobian,
            np.full(len(point), round),
            np.ones(len(point)),
            held_out(*trail.point.shape),
        )

    def rows(self, which: Any) -> "Seen":
        return Seen(*(column[which] for column in self))

    def joined(self, other: "Seen") -> "Seen":
        return Seen(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def slopes(self) -> Floats:
        """Of the log target, by the inverse temperature."""
        return self.log_likelihood - self.log_reference

    def log_target(self, beta: float) -> Floats:
        return self.log_prior + (1 - beta) * self.log_reference + beta * self.log_likelihood

    def remember(self, new: "Seen") -> None:
        """Put the usable rows first, pushing the oldest out."""
        usable = np.isfinite(new.log_prior + new.slopes() + new.log_source)
        new = new.rows(np.flatnonzero(usable)[: len(self.x)])
        count = len(new.x)
        staying = min(int(np.count_nonzero(self.round)), len(self.x) - count)
        for column, added in zip(self, new, strict=True):
            column[count : count + staying] = column[:staying]
            column[:count] = added

    def since(self, round: int) -> "Seen":
        return self.rows(slice(np.count_nonzero(self.round >= max(round, 1))))

    def round_starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.round, prepend=0))

    def weights(self, beta: float) -> Floats:
        """Each round estimates the target alone, and counts by its effective size."""
        if not len(self.x):
            return np.zeros(0)
        starts = self.round_starts()
        lengths = np.diff(starts, append=len(self.x))

        def totals(values: Floats) -> Floats:
            return np.repeat(np.add.reduceat(values, starts), lengths)

        logs = self.log_target(beta) - self.log_source
        weights = np.exp(logs - np.repeat(np.maximum.reduceat(logs, starts), lengths))
        sums = totals(weights)
        sizes = sums * sums / totals(weights * weights)
        # One point always looks like an effective size of 1, however poor it is.
        found: Floats = weights / sums * np.maximum(sizes - 1.5, 1e-3) * self.worth
        return found


class Weighted(NamedTuple):
    seen: Seen
    weights: Floats  # Their sum is the number of independent draws that they are worth.

    def thinned(self, most: float, generator: np.random.Generator) -> "Weighted":
        rows, weights = self.thinned_rows(most, generator)
        return Weighted(self.seen.rows(rows), weights)

    def thinned_rows(self, most: float, generator: np.random.Generator) -> tuple[Bools, Floats]:
        """At most about so many points, with the same averages. Light regions keep a voice."""
        roots = np.sqrt(self.weights)
        chances = np.minimum(1, roots * min(most / roots.sum(), 10 / roots.max()))
        kept = np.diff(np.floor(np.cumsum(chances) + generator.random()), prepend=0) > 0
        return kept, self.weights[kept] / chances[kept]
