"""`Model`: a log-likelihood with its parameters, data and derived quantities."""

import copy
import math
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from mcmc_mpi.errors import InputError
from mcmc_mpi.model.external import External
from mcmc_mpi.model.priors import Priors, is_bounds
from mcmc_mpi.tables import spreadsheet_text

MAX_PARAMETERS = 2_000
MAX_DERIVED_VALUES = 1_000_000
MAX_AXES = 16
_ELEMENT = re.compile(r"(.+)\[[\d,]+\]")


class Model:
    """A posterior: the likelihood times independent priors.

    Args:
        log_likelihood: Takes `x`, and `data` where there is any. Returns the log-likelihood,
            followed by the derived quantities in declared order.
        parameters: Name -> `(lower, upper)`, a frozen continuous SciPy distribution, or a list
            of those for a vector.
        data: A function that returns a dict of numeric arrays and numbers, or that dict.
        derived: Name -> shape of each quantity that is saved with the draws. None gives an
            observed series the shape of its observations.
        vectorized: The function maps `(n, d)` to `n` values.
        batch: The chains in one call of a vectorised function.
        observed: Derived series -> key of the data that plots draw it over.
        noisy: The likelihood is random on purpose, so a resume does not evaluate it again.
        isolate: Whether to evaluate in a child process. By default the run decides.
    """

    def __init__(
        self,
        log_likelihood: Callable[..., Any],
        parameters: Mapping[str, Any],
        *,
        data: Callable[..., Mapping[str, Any]] | Mapping[str, Any] | None = None,
        derived: Mapping[str, Any] | None = None,
        vectorized: bool = False,
        batch: int | None = None,
        observed: Mapping[str, str] | None = None,
        noisy: bool = False,
        isolate: bool | None = None,
    ) -> None:
        if not callable(log_likelihood):
            raise InputError(f"the log-likelihood must be a function, not {log_likelihood!r}")
        if not isinstance(parameters, Mapping) or not parameters:
            raise InputError("parameters must be a dict of name -> prior, with at least one entry")
        if not (data is None or callable(data) or isinstance(data, Mapping)):
            raise InputError("data must be a function that returns a dict of arrays and numbers")
        if not isinstance(derived or {}, Mapping):
            raise InputError("derived must be a dict of name -> shape, such as {'nse': ()}")
        if batch is not None and not (vectorized and isinstance(batch, Integral) and batch > 0):
            raise InputError("batch must be a positive whole number, with vectorized=True")
        self.log_likelihood = log_likelihood
        self.data = data
        self.vectorized = vectorized
        self.batch = batch
        self.noisy = noisy
        self.isolate = isolate
        self.observed = dict(observed or {})
        self.derived = {
            name: () if shape is None and name in self.observed else _shape(name, shape)
            for name, shape in (derived or {}).items()
        }
        self.shaped_by_data = [name for name, shape in (derived or {}).items() if shape is None]
        self.parameters: dict[str, tuple[int, ...]] = {}
        self.names: list[str] = []
        given: list[Any] = []
        for name, prior in parameters.items():
            if isinstance(prior, list | tuple | np.ndarray) and len(prior) and not is_bounds(prior):
                self.parameters[name] = (len(prior),)
                self.names += [f"{name}[{index}]" for index in range(len(prior))]
                given += list(prior)
            else:
                self.parameters[name] = ()
                self.names.append(name)
                given.append(prior)
        self._check_names_and_sizes()
        self.priors = Priors(self.names, given)
        self.program: External | None = None
        if isinstance(log_likelihood, External):
            if vectorized or isolate is False:
                raise InputError("an external program cannot be vectorized or have isolate=False")
            self.log_likelihood = self.program = log_likelihood.for_parameters(self.names)
            self.isolate = True

    @property
    def derived_size(self) -> int:
        return sum(math.prod(shape) for shape in self.derived.values())

    def with_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> "Model":
        """A copy that knows the shapes which were left to the observations."""
        model = copy.copy(self)
        model.derived = self.derived | {name: shapes[name] for name in self.shaped_by_data}
        model._check_names_and_sizes()
        return model

    def _check_names_and_sizes(self) -> None:
        vectors = [name for name, shape in self.parameters.items() if shape]
        shapes = self.parameters | self.derived
        seen = {"chain", "draw"}  # The file's dimensions.
        for name in [*self.parameters, *self.derived]:
            if not (isinstance(name, str) and name.strip(" .") and name.isprintable()):
                raise InputError(f"{name!r} cannot name a quantity: use printable text")
        for name, shape in shapes.items():
            seen |= {f"{_as_stored(name)}_dim_{axis}" for axis in range(len(shape))}
        for name in [*self.names, *vectors, *self.derived]:
            element = _ELEMENT.fullmatch(name)
            if _as_stored(name) in seen or (element and self.derived.get(element[1])):
                raise InputError(f"the name {name!r} is taken: rename that quantity")
            seen.add(_as_stored(name))
        for name in self.observed:
            if name not in self.derived:
                raise InputError(f"observed names {name!r}, which is not a derived quantity")
        if len(self.names) > MAX_PARAMETERS:
            raise InputError(f"{len(self.names):,} parameters: the limit is {MAX_PARAMETERS:,}")
        if self.derived_size > MAX_DERIVED_VALUES:
            raise InputError(
                f"{self.derived_size:,} derived values a draw: the limit is {MAX_DERIVED_VALUES:,}"
            )

    def describe(self) -> dict[str, Any]:
        """All that can be compared between ranks and runs without calling the model."""
        return {
            "parameters": [[name, list(shape)] for name, shape in self.parameters.items()],
            "derived": [[name, list(shape)] for name, shape in self.derived.items()],
            "priors": [prior.text for prior in self.priors.each],
        }

    def show(self, x: Any) -> str:
        """Parameter values in full precision, for a message."""
        return ", ".join(f"{name}={float(v)!r}" for name, v in zip(self.names, x, strict=True))


def _as_stored(name: str) -> str:
    """The file cannot tell the two slashes apart, nor an export its own apostrophe."""
    return spreadsheet_text(name.replace("\N{DIVISION SLASH}", "/"))


def _shape(name: str, given: Any) -> tuple[int, ...]:
    shape = given if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(length, Integral) and int(length) > 0 for length in shape):
        raise InputError(f"derived quantity {name!r} needs a shape such as () or (10,): {given!r}")
    if len(shape) > MAX_AXES:
        raise InputError(
            f"derived quantity {name!r} has {len(shape)} axes: the limit is {MAX_AXES}"
        )
    return tuple(int(length) for length in shape)
