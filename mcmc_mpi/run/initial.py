"""Reads `--initial`: a point for each chain, or an earlier run's draws as a pool of starts."""

import contextlib
import functools
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.analysis.columns import look_up
from mcmc_mpi.analysis.result import Result, load
from mcmc_mpi.arrays import Floats, Ints, short_hash
from mcmc_mpi.errors import InputError
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.model.model import Model
from mcmc_mpi.run.settings import DEFAULT_CHAINS, Settings
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.tables import Table, read_table, spreadsheet_text

_SPARE_DRAWS = 1_000  # They stand in for draws of zero density.
_MOST_VALUES = 50_000_000  # Read in search of draws inside the priors.
_HEADER_WITHIN = 20  # Lines.
_DRAW_COLUMN = re.compile(rb"\bdraw\b", re.IGNORECASE)
_HDF5_FIRST_LINE = b"\x89HDF\r\n"
_OF_A_POOL = "the pool "
_OF_THE_OUTPUT = _OF_A_POOL + "of the run that it replaced"


@dataclass
class Initial:
    """`label` is stored, and a resume must have the same. `pool` begins with the `points`."""

    label: str | None = None
    points: Floats | None = None  # Also None where a resumed run has replaced their source.
    pool: Floats | None = None


def read_initial(settings: Settings, model: Model, stored: Stored | None) -> Initial:
    given = settings.initial
    if isinstance(given, Result):
        return _from_run(given, settings, model, stored)
    if isinstance(given, Mapping):
        return _plain(_from_names(given, model), model, settings.chains)
    if not isinstance(given, str | os.PathLike):
        if (header := _labels(given)) is not None:
            return _from_frame(given, header, model, settings.chains, stored)
        return _plain(given, model, settings.chains)
    if _head(given, 1) == [_HDF5_FIRST_LINE]:
        with load(given) as result:
            return _from_run(result, settings, model, stored)
    return _from_csv(given, model, settings.chains, stored)


def _plain(rows: Any, model: Model, chains: int | None) -> Initial:
    """A row for each chain. One row serves all."""
    try:
        points = np.array(rows, np.float64, ndmin=2)
    except (TypeError, ValueError):
        raise InputError("--initial must be a file, a result or a table of numbers") from None
    if points.ndim != 2 or points.shape[1] != len(model.names) or not len(points):
        raise InputError(f"--initial needs rows of {len(model.names)} values, not {points.shape}")
    priors = model.priors
    for row, column in np.argwhere(~_inside(points, model))[:1]:
        raise InputError(
            f"--initial, row {row + 1}: {model.names[column]} is {points[row, column]}, but must "
            f"lie strictly between {priors.lower[column]} and {priors.upper[column]}"
        )
    if len(points) == 1:
        points = np.repeat(points, chains or DEFAULT_CHAINS, axis=0)
    if chains not in (None, len(points)):
        raise InputError(f"--initial has {len(points)} rows, but --chains is {chains}")
    return Initial(_hash(points), points)


def _from_names(values: Mapping[str, Any], model: Model) -> Floats:
    try:
        parts = [
            np.reshape(values[name], (-1, *(s or (1,)))) for name, s in model.parameters.items()
        ]
        rows = max(map(len, parts))
        return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in parts])
    except KeyError as missing:
        raise InputError(f"--initial has no parameter {missing}") from None
    except ValueError:
        raise InputError("--initial needs one value for each parameter, or one a chain") from None


def _inside(points: Floats, model: Model) -> NDArray[np.bool_]:
    return (model.priors.lower < points) & (points < model.priors.upper)


def _hash(points: Floats) -> str:
    return short_hash(points.tobytes())


def _pool(read: Callable[[int], tuple[Floats, bool]], model: Model, chains: int | None) -> Floats:
    """Distinct draws inside the priors: one for each chain, evenly spaced, then spare ones.

    `read` gives at least so many draws from all over a run, and whether they are all it has.
    """
    chains = chains or DEFAULT_CHAINS
    count = size = chains + max(chains, _SPARE_DRAWS)
    while True:
        draws, complete = read(count)
        inside = _inside(draws, model)
        usable = draws[inside.all(axis=1)]
        usable = usable[np.sort(np.unique(usable, axis=0, return_index=True)[1])]
        count *= 8
        if len(usable) >= 2 * chains or complete or count * len(model.names) > _MOST_VALUES:
            break
    if len(usable) < chains:
        worst = model.names[inside.sum(axis=0).argmin()]
        raise InputError(
            f"--initial: of {len(draws):,} draws, {len(usable):,} are distinct and in the priors"
            + (f" ({worst} is outside most often)" if not inside.all() else "")
            + (f": use --chains {len(usable)} or fewer" if len(usable) else "")
        )
    first = _evenly(chains, len(usable))
    spare = keyed_generator(0).permutation(np.delete(np.arange(len(usable)), first))
    return np.asarray(usable[np.concatenate([first, spare])[:size]])


def _evenly(count: int, length: int) -> Ints:
    """The middles of so many equal parts."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def _from_run(result: Result, settings: Settings, model: Model, stored: Stored | None) -> Initial:
    is_output = False
    if result.path is not None and settings.output is not None:
        with contextlib.suppress(OSError):
            is_output = result.path.samefile(settings.output)
    if is_output and stored is not None:
        return Initial(_OF_THE_OUTPUT)  # A run replaces a file only once it has its starts.
    source = result._stored
    if not source.draws:
        raise InputError(f"--initial: {result.path or 'the result'} has kept no draws yet")
    columns = []
    shapes = source.parameters | source.derived
    for name in model.names:
        with contextlib.suppress(KeyError):
            variable, place = look_up(source, name)
            if len(place) == len(shapes[variable]):
                columns.append((variable, place or ...))
                continue
        raise InputError(f"--initial: {result.path or 'the result'} has no parameter {name!r}")

    def rows(draws: slice) -> Floats:
        return np.column_stack([source.read(name, draws, part).ravel() for name, part in columns])

    def read(count: int) -> tuple[Floats, bool]:
        step = max(1, min(source.chains * source.draws // count, source.draws))
        return rows(slice(step - 1, None, step)), step == 1

    pool = _pool(read, model, settings.chains)
    # The first draws name a run even after it has grown.
    label = _OF_THE_OUTPUT if is_output else _OF_A_POOL + _hash(rows(slice(1)))
    return Initial(label, pool[: settings.chains or DEFAULT_CHAINS], pool)


def _from_csv(
    path: str | os.PathLike[str], model: Model, chains: int | None, stored: Stored | None
) -> Initial:
    expected = [*model.names, *map(spreadsheet_text, model.names)]
    whole = functools.partial(read_table, path, expected)
    return _from_table(whole, functools.partial(_some_rows, path, expected), model, chains, stored)


def _labels(given: Any) -> list[str] | None:
    """A frame's columns, or the index of one of its rows. None where they only count."""
    labels = getattr(given, "columns", None)
    if labels is None and hasattr(given, "to_frame"):
        labels = getattr(given, "index", None)
    if labels is None or all(isinstance(label, Integral) for label in labels):
        return None
    return list(map(str, labels))


def _from_frame(
    frame: Any, header: list[str], model: Model, chains: int | None, stored: Stored | None
) -> Initial:
    cells = np.atleast_2d(np.asarray(frame))
    if np.ndim(frame) == 2 and hasattr(frame, "index"):  # It may hold the chain and the draw.
        for name in set(frame.index.names) - {None, *header}:
            header = [*header, str(name)]
            cells = np.column_stack([cells, frame.index.get_level_values(name).astype(object)])

    def table(rows: Ints) -> Table:
        texts = [list(map(str, row)) for row in cells[rows].tolist()]
        return Table("the frame given as initial", header, texts, (rows + 1).tolist())

    def some(count: int) -> Table | None:
        return table(_evenly(count, len(cells))) if len(cells) > 2 * count else None

    return _from_table(lambda: table(np.arange(len(cells))), some, model, chains, stored)


def _from_table(
    all_rows: Callable[[], Table],
    some_rows: Callable[[int], Table | None],
    model: Model,
    chains: int | None,
    stored: Stored | None,
) -> Initial:
    """`some_rows` gives so many from all over a long table, and None for a short one."""
    whole: Table | None = None

    def whole_table() -> Table:
        nonlocal whole
        whole = whole or all_rows()  # A pipe can be read only once.
        return whole

    def plain() -> Initial:
        return _plain(_parameters(whole_table(), model), model, chains)

    def read(count: int) -> tuple[Floats, bool]:
        table = None if whole else some_rows(count)
        if table is not None:
            columns = _columns(table, model)
            # On a bad cell, the whole file gives the right line.
            with contextlib.suppress(InputError):
                return np.column_stack([table.numbers(column) for column in columns]), False
        return _parameters(whole_table(), model), True

    some = some_rows(2 * (chains or DEFAULT_CHAINS) + _SPARE_DRAWS)
    if not (some and _is_pool(some, model, None)) and not _is_pool(whole_table(), model, chains):
        return plain()
    stored_label = None if stored is None else stored.settings["initial"]
    if stored_label and not stored_label.startswith(_OF_A_POOL):
        with contextlib.suppress(InputError):  # Version 0.1 gave each row of an export a chain.
            if (earlier := plain()).label == stored_label:
                return earlier
    pool = _pool(read, model, chains)
    return Initial(_OF_A_POOL + _hash(pool), pool[: chains or DEFAULT_CHAINS], pool)


def _is_pool(table: Table, model: Model, chains: int | None) -> bool:
    """Whether these are rows of an export, and not just one of them for each chain."""
    taken = _columns(table, model)
    found = (table.find(name) for name in ("chain", "draw", "lp"))
    chain, draw, lp = (None if column in taken else column for column in found)
    if draw is None or (chain is None and lp is None) or len(table.rows) in (0, 1, chains):
        return False
    if chain is None or chains is not None:
        return True
    return len({row[chain] for row in table.rows}) < len(table.rows)


def _columns(table: Table, model: Model) -> list[int]:
    columns = []
    for name in model.names:
        column = table.find(spreadsheet_text(name))  # As an export writes it.
        if column is None and (column := table.find(name)) is None:
            raise InputError(f"{table.path} has no column {name!r}")
        columns.append(column)
    return columns


def _parameters(table: Table, model: Model) -> Floats:
    return np.column_stack([table.numbers(column) for column in _columns(table, model)])


def _head(path: str | os.PathLike[str], lines: int) -> list[bytes]:
    """Nothing of a pipe, which would lose them. The CSV reader reports a file that fails."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return list(itertools.islice(file, lines))
    return []


def _some_rows(path: str | os.PathLike[str], expected: list[str], count: int) -> Table | None:
    """So many rows from all over a long export. None if it is short, or may be no export."""
    head = _head(path, _HEADER_WITHIN)
    above = next((at for at, line in enumerate(head, 1) if _DRAW_COLUMN.search(line)), len(head))
    if above == len(head) or os.path.getsize(path) < 2 * count * max(map(len, head[above:])):
        return None
    lines = head[:above]
    with contextlib.suppress(OSError, InputError), open(path, "rb") as file:
        start = sum(map(len, lines))
        for offset in _evenly(count, os.path.getsize(path) - start):
            file.seek(start + offset)
            file.readline()
            lines.append(file.readline())
        with tempfile.TemporaryDirectory() as folder:
            (sample := Path(folder, "rows.csv")).write_bytes(b"".join(lines))
            table = read_table(sample, expected)
        table.path = os.fspath(path)
        return table
    return None
