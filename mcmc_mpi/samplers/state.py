"""A sampler's state, declared once. Its allocation, its dealing and its saving follow from that.

A part of the state is a `Record`, or a `NamedTuple` whose fields name their axes:

    class Trail(NamedTuple):
        x: Annotated[Floats, "chain", "time", "d"]
        point: Annotated[Records, Point, "chain", "time"]
        span: Span

A field may be another such tuple, whose arrays then gain the axes given. An array whose first
axis is "chain" travels with its chain. The others are shared: frozen in a round, and read by all.
"""

import enum
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    TypeAlias,
    TypeVar,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

from mcmc_mpi.arrays import Arrays, rows

Part = TypeVar("Part")
_Axes: TypeAlias = tuple[str | int, ...]


if TYPE_CHECKING:

    class Records(np.recarray[Any, Any]):
        """NumPy's own hints forget that a part of a record array has its fields too."""

        def __getitem__(self, key: Any) -> Any: ...

        def ravel(self, order: Any = ...) -> Any: ...

else:
    Records = np.recarray


class Record:
    """Declares named numbers: float, int or bool. Python and kernels both see them in place."""


@functools.cache
def record_type(record: type) -> np.dtype[Any]:
    fields = [
        (name, np.int64 if issubclass(kind, enum.IntEnum) else kind)
        for name, kind in get_type_hints(record).items()
    ]
    assert not any(hasattr(np.recarray, name) for name, _ in fields), "an array has such a name"
    return np.dtype((np.record, np.dtype(fields, align=True)))


def records(record: type, *shape: int) -> Records:
    return np.zeros(shape, record_type(record)).view(Records)


@dataclass
class State:
    """The arrays by name, as the run moves them. `state[Part]` is a typed view of some."""

    chains: Arrays
    shared: Arrays
    private: Arrays = field(default_factory=dict)  # Only rank 0 has these.
    _views: dict[type, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def zeros(
        cls, parts: Iterable[type], private: Iterable[type], sizes: Mapping[str, int]
    ) -> "State":
        """It costs no memory until it is written."""
        state = cls({}, {})
        for part, hidden in [(one, False) for one in parts] + [(one, True) for one in private]:
            for name, kind, axes in _arrays(part.__name__, part, ()):
                shape = [sizes[axis] if isinstance(axis, str) else axis for axis in axes]
                public = state.chains if axes[0] == "chain" else state.shared
                (state.private if hidden else public)[name] = np.zeros(shape, kind)
        return state

    def __getitem__(self, part: type[Part]) -> Part:
        if part not in self._views:
            self._views[part] = _view(part.__name__, part, self.chains | self.shared | self.private)
        return cast(Part, self._views[part])

    def of_chains(self, which: slice) -> "State":
        return State(rows(self.chains, which), self.shared)

    def named_arrays(self) -> Arrays:
        """In the order in which they are saved."""
        groups = {"chains": self.chains, "shared": self.shared, "private": self.private}
        return {f"{group}/{name}": one for group in groups for name, one in groups[group].items()}


def _is_tuple(kind: Any) -> bool:
    return hasattr(kind, "_fields")


@functools.cache
def _members(part: Any) -> list[tuple[str, Any, tuple[Any, ...]]]:
    """The name, the type and the annotations of each field."""
    found = []
    for name, hint in get_type_hints(part, include_extras=True).items():
        kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        found.append((name, kind, tuple(notes)))
    return found


def _arrays(name: str, kind: Any, axes: Any) -> Iterator[tuple[str, Any, _Axes]]:
    if _is_tuple(kind):
        for member, inner, notes in _members(kind):
            if inner == Records:
                yield f"{name}.{member}", record_type(notes[0]), (*axes, *notes[1:])
            else:
                yield from _arrays(f"{name}.{member}", inner, (*axes, *notes))
    elif get_origin(kind) is None:
        yield name, record_type(kind), (1,)
    else:
        yield name, get_args(get_args(kind)[-1])[0], axes


def _view(name: str, kind: Any, arrays: Arrays) -> Any:
    if _is_tuple(kind):
        return kind(*(_view(f"{name}.{one}", inner, arrays) for one, inner, _ in _members(kind)))
    array = arrays[name]
    if kind is not Records and get_origin(kind) is None:
        return array[0]
    return array.view(Records) if array.dtype.names else array
