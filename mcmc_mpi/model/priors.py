"""The prior of each scalar parameter: its support, its quantiles and its density."""

import functools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.model.edges import Edge, far_quantiles, find_edges
from mcmc_mpi.model.families import FLAT, FORMS, log_shape


class Prior:
    """Flat between bounds, or a frozen continuous SciPy distribution."""

    def __init__(self, name: str, given: Any) -> None:
        self.distribution: Any = None
        self.form: tuple[float, ...] | None = None  # A row of `Priors.forms`, less its index.
        self.log_constant = 0.0
        self.compiled = True
        if is_bounds(given):
            self._from_bounds(name, given)
        elif hasattr(given, "dist") and hasattr(given.dist, "logpdf"):
            self._from_scipy(name, given)
        else:
            raise InputError(
                f"parameter {name!r} needs (lower, upper) or a frozen continuous scipy.stats "
                f"distribution such as scipy.stats.norm(0, 1), not {given!r}"
            )
        self.proper = self.distribution is not None or math.isfinite(self.upper - self.lower)

    def _from_bounds(self, name: str, bounds: Any) -> None:
        self.lower, self.upper = float(bounds[0]), float(bounds[1])
        if not self.lower < self.upper:
            raise InputError(f"parameter {name!r}: the bounds {bounds} are not lower < upper")
        self.text = f"flat({self.lower!r}, {self.upper!r})"
        if math.isfinite(self.upper - self.lower):
            self.log_constant = -math.log(self.upper - self.lower)

    def _from_scipy(self, name: str, frozen: Any) -> None:
        family = frozen.dist.name
        keys = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = {"loc": 0, "scale": 1, **dict(zip(keys, frozen.args, strict=False)), **frozen.kwds}
        if any(np.ndim(value) for value in given.values()):
            raise InputError(
                f"parameter {name!r}: a prior takes scalars; for a vector, give a list of priors"
            )
        *shapes, location, scale = (float(given[key]) for key in keys)
        self.text = f"{family}({', '.join(f'{key}={float(given[key])!r}' for key in keys)})"
        self.distribution, self.location, self.scale = frozen, location, scale
        self.lower, self.upper = (float(bound) for bound in frozen.support())
        if not self.lower < self.upper:
            raise InputError(f"parameter {name!r}: {self.text} is not a valid distribution")
        # A user's own subclass may carry a standard family's name.
        standard = type(frozen.dist).__module__.startswith("scipy.")
        self._shapes = shapes if standard else None
        self.compiled = standard and family in FORMS
        if self.compiled:
            form, a, b, c = (*FORMS[family](*shapes), 0.0, 0.0, 0.0)[:4]
            z = self._reference_point(location, scale)
            at_reference = float(frozen.dist.logpdf(z, *shapes)) - math.log(scale)
            self.log_constant = at_reference - log_shape(form, z, a, b, c)
            self.form = None if form == FLAT else (form, location, scale, a, b, c)

    def _reference_point(self, location: float, scale: float) -> float:
        """A standardised value well inside the support. The median may round onto a bound."""
        lower, upper = (self.lower - location) / scale, (self.upper - location) / scale
        margin = min(1.0, (upper - lower) / 2)
        return min(max(0.0, lower + margin), upper - margin)

    def log_density(self, x: Floats) -> Floats:
        """Of an uncompiled prior, inside its support."""
        if self._shapes is None:
            return np.asarray(self.distribution.logpdf(x))
        # The hook that subclasses define: `logpdf` spends far longer on checking its arguments.
        shapes, location, scale = self._shapes, self.location, self.scale
        z = (x.ravel() - location) / scale
        with np.errstate(all="ignore"):
            values = self.distribution.dist._logpdf(z, *(np.full(z.size, one) for one in shapes))
        return np.asarray(np.broadcast_to(values, z.shape).reshape(x.shape) - math.log(scale))

    @functools.cached_property
    def edges(self) -> tuple[Edge, Edge] | None:
        """Of a wide prior."""
        if self.distribution is None:
            return None
        return find_edges(self.distribution, (self.lower, self.upper), self.location, self.scale)

    def quantile(self, shares: Floats, *, far: bool = False) -> Floats:
        """Of a proper prior, and never beyond an edge. `far` ones may be NaN."""
        if self.distribution is None:
            return self.lower + shares * (self.upper - self.lower)
        if self.edges is None and not far:
            return np.asarray(self.distribution.ppf(shares), np.float64)
        x = far_quantiles(self.distribution, shares)
        if self.edges is None:
            return x
        low, high = self.edges
        x = np.select([shares <= low.mass, 1 - shares <= high.mass], [low.x, high.x], x)
        return np.clip(x, low.x, high.x)


def is_bounds(given: Any) -> bool:
    pair = isinstance(given, tuple | list) or (isinstance(given, np.ndarray) and given.ndim == 1)
    return pair and len(given) == 2 and all(isinstance(bound, Real) for bound in given)


class Priors:
    """The independent priors of all scalar parameters, in declared order."""

    def __init__(self, names: Sequence[str], given: Sequence[Any]) -> None:
        distinct: dict[int, Prior] = {}
        for name, one in zip(names, given, strict=True):
            if id(one) not in distinct:
                distinct[id(one)] = Prior(name, one)
        self.each = [distinct[id(one)] for one in given]
        self.lower = np.array([prior.lower for prior in self.each])
        self.upper = np.array([prior.upper for prior in self.each])
        self.proper = np.array([prior.proper for prior in self.each])
        self.log_constant = math.fsum(prior.log_constant for prior in self.each)
        rows = [(index, *prior.form) for index, prior in enumerate(self.each) if prior.form]
        # Rows of: parameter, form, location, scale and the form's three coefficients.
        self.forms: Floats = np.array(rows, np.float64).reshape(-1, 7)
        self._groups = [
            (prior, [index for index, other in enumerate(self.each) if other is prior])
            for prior in distinct.values()
        ]
        self.uncompiled = [(prior, where) for prior, where in self._groups if not prior.compiled]
        self._marks: dict[tuple[float, ...], Floats] = {}

    def __len__(self) -> int:
        return len(self.each)

    def wide(self) -> dict[int, tuple[Edge, Edge]]:
        """The edges of each parameter that has them."""
        return {index: prior.edges for index, prior in enumerate(self.each) if prior.edges}

    def quantiles(self, shares: Floats, *, far: bool = False) -> Floats:
        """Map (..., d) shares to parameters, with NaN where a prior is improper."""
        values = np.full(shares.shape, np.nan)
        for prior, where in self._groups:
            if prior.proper:
                values[..., where] = prior.quantile(shares[..., where], far=far)
        return values

    def marks(self, *shares: float) -> Floats:
        """(share, d) quantiles. They are remembered, as SciPy may take long to find them."""
        if shares not in self._marks:
            self._marks[shares] = self.quantiles(np.outer(shares, np.ones(len(self))), far=True)
        return self._marks[shares]

    def widths(self) -> Floats:
        """A standard deviation that heavy tails do not inflate; 1 where a prior is improper."""
        low, high = self.marks(0.16, 0.84)
        return np.where(self.proper, (high - low) / 2, 1.0)
