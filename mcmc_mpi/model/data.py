"""Loads and checks a model's data, and wraps it as the named tuple that the model receives."""

import collections
import functools
import keyword
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Arrays, short_hash
from mcmc_mpi.errors import InputError, Interrupted
from mcmc_mpi.model.model import Model


def load_data(model: Model, path: str | None) -> Arrays | None:
    """The data as contiguous arrays, with numbers as arrays of no dimensions."""
    if path is not None and not callable(model.data):
        raise InputError("--data needs a model whose data function takes a path")
    given: Any = model.data
    if callable(given):
        try:
            given = given() if path is None else given(path)
        except (InputError, Interrupted):
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"loading the model's data failed:\n{user_traceback(error)}") from None
    elif given is None:
        if model.observed:
            raise InputError("observed needs a model with data")
        return None
    if not isinstance(given, Mapping):
        raise InputError(f"the data function must return a dict, not {type(given).__name__}")
    arrays = {name: _numeric(name, value) for name, value in given.items()}
    for series, key in model.observed.items():
        if key not in arrays:
            raise InputError(f"observed names {key!r}, which is not in the data")
        if not arrays[key].size:
            raise InputError(f"observed names {key!r}, which is empty")
        if series not in model.shaped_by_data and arrays[key].shape != model.derived[series]:
            raise InputError(f"observed needs data {key!r} with the shape of {series!r}")
    return arrays


def observations(model: Model, arrays: Arrays | None) -> Arrays:
    return {series: (arrays or {})[key] for series, key in model.observed.items()}


def _numeric(name: Any, value: Any) -> np.ndarray[Any, Any]:
    if not str(name).isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise InputError(f"the data's key {name!r} must be a name that can follow 'data.'")
    try:
        array = np.asarray(value, order="C")
    except ValueError as error:
        raise InputError(f"data {name!r} is not a numeric array: {error}") from None
    if has_mask(value):
        raise InputError(f"data {name!r} has masked values: fill them, with .filled(np.nan)")
    if array.dtype.kind not in "biufc":
        raise InputError(f"data {name!r} must be numeric, not {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def has_mask(value: Any) -> bool:
    """Whether anything is masked, also within lists, where `np.asarray` drops the masks."""
    if isinstance(value, list | tuple):
        return any(has_mask(item) for item in value if not isinstance(item, float | int))
    return bool(np.ma.is_masked(value))


def masked_as_nan(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [masked_as_nan(item) for item in value]
    return np.where(value.mask, np.nan, np.asarray(value)) if np.ma.is_masked(value) else value


def fingerprints(arrays: Arrays | None) -> dict[str, str]:
    return {
        name: f"{array.dtype}{array.shape} {short_hash(array.data)}"
        for name, array in (arrays or {}).items()
    }


def as_named_tuple(arrays: Arrays) -> Any:
    values = []
    for array in arrays.values():
        view = array.view()
        view.flags.writeable = False
        values.append(view if view.ndim else view.item())
    return __getattr__(":".join(["Data", *arrays]))(*values)


@functools.cache
def __getattr__(name: str) -> Any:
    """The tuple's class, named by its fields. numba's caches know it by being importable."""
    title, *fields = name.split(":")
    if title != "Data":
        raise AttributeError(name)
    kind: Any = collections.namedtuple("Data", fields, module=__name__)  # type: ignore[misc]
    kind.__qualname__ = name
    return kind


def user_traceback(error: BaseException) -> str:
    """The traceback without the frames that lead from this package into the user's code."""
    frames = error.__traceback__
    while frames and is_machinery(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def is_machinery(module: str) -> bool:
    return module.startswith(("mcmc_mpi.", "importlib")) and ".examples." not in module
