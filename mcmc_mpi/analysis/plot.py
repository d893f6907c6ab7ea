"""Choose what to draw, and stack the panels in one figure."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure, SubFigure

from mcmc_mpi.analysis import outlook, outlook_panels, panels
from mcmc_mpi.analysis.columns import Column, all_shapes, columns_of, look_up
from mcmc_mpi.analysis.verdict import Assessment
from mcmc_mpi.errors import InputError
from mcmc_mpi.files import whole_file
from mcmc_mpi.storage.reader import Stored

KINDS: tuple[str, ...] = ("corner", "trace", "rank", "band")
_IN_CORNER = 8
_IN_CORNER_BY_NAME = 16
_TRACES = 60
_BANDS = 12

# Its height in inches, and what draws it.
Section = tuple[float, Callable[[SubFigure], None]]


def plot(
    stored: Stored,
    assess: Callable[[], Assessment],
    path: str | os.PathLike[str] | None,
    kinds: list[str],
    names: list[str],
) -> Figure:
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"There is no plot {unknown[0]!r}: choose from {', '.join(KINDS)}.")
    if stored.draws:
        width, sections = _sections(stored, assess, kinds or list(KINDS), names)
    else:
        width, sections = panels.WIDTH, _outlook_sections(stored, names)
    size = width, sum(height for height, _ in sections)
    if path is None:
        from matplotlib import pyplot

        return _draw(pyplot.figure(figsize=size), sections)

    file_type = Path(path).suffix[1:].lower() or "png"
    if file_type not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"Cannot write a picture of type {file_type!r}: use png, pdf or svg.")
    with whole_file(path, stored.path) as file:
        figure = _draw(Figure(figsize=size), sections)
        figure.savefig(file, format=file_type)
    return figure


def _draw(figure: Figure, sections: list[Section]) -> Figure:
    grid = figure.add_gridspec(len(sections), height_ratios=[height for height, _ in sections])
    for row, (_, draw) in enumerate(sections):
        draw(figure.add_subfigure(grid[row]))
    return figure


def _sections(
    stored: Stored, assess: Callable[[], Assessment], kinds: list[str], names: list[str]
) -> tuple[float, list[Section]]:
    columns, series = _chosen(stored, names, kinds)
    width = panels.WIDTH
    sections: list[Section] = []
    if "corner" in kinds and columns:
        shown, remark = _least_mixed(columns, _IN_CORNER_BY_NAME if names else _IN_CORNER, assess)
        height = panels.corner_side(len(shown))
        width = height if set(kinds) == {"corner"} else max(width, height)
        sections.append((height, partial(panels.corner_plot, stored, shown, remark)))
    if columns and (views := [kind for kind in KINDS[1:3] if kind in kinds]):
        shown, remark = _least_mixed(columns, _TRACES, assess)
        height = panels.chains_height(len(shown))
        sections.append((height, partial(panels.chain_plots, stored, shown, views, remark)))
    if "band" in kinds:
        sections += [(panels.BAND_HEIGHT, partial(panels.band_plot, stored, n)) for n in series]
    if not sections:
        raise InputError("Nothing to plot: a band needs a whole vector or derived series.")
    return width, sections


def _outlook_sections(stored: Stored, names: list[str]) -> list[Section]:
    if (ahead := outlook.of_run(stored)) is None:
        raise InputError("The run has kept no draws yet, so there is nothing to plot.")
    assert stored.status.prospect is not None
    lines = outlook_panels.text_lines(ahead)
    sections: list[Section] = [
        (outlook_panels.text_height(lines), partial(outlook_panels.text_panel, lines))
    ]
    chosen, _ = _chosen(stored, names, [])
    known = dict(zip(columns_of(stored.parameters), stored.status.prospect.marginals, strict=False))
    shown = {column.name: known[column] for column in chosen if column in known}
    if shown := dict(list(shown.items())[:_TRACES]):
        draw = partial(outlook_panels.marginal_plots, shown, ahead)
        sections.append((outlook_panels.marginals_height(len(shown)), draw))
    elif known:
        raise InputError("The run has no draws yet, and no provisional posterior of those names.")
    return sections


def _chosen(stored: Stored, names: list[str], kinds: list[str]) -> tuple[list[Column], list[str]]:
    """The scalars to draw, and the vectors that get a band."""
    shapes = all_shapes(stored)
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    # A short vector of parameters is fully shown by the corner plot.
    shortest = _IN_CORNER + 1 if "corner" in kinds else 2
    banded = [n for n in shapes if sizes[n] >= (2 if n in stored.derived else shortest)]
    if not names:
        return columns_of(stored.parameters), banded[-_BANDS:]
    columns, series = [], []
    for name in dict.fromkeys(names):
        try:
            column = look_up(stored, name)
        except KeyError as error:
            raise InputError(error.args[0]) from None
        if name in banded:
            series.append(name)
        if column.place:
            columns.append(column)
        elif name in stored.parameters or sizes[name] <= _IN_CORNER:
            columns += columns_of({name: shapes[name]})
    return list(dict.fromkeys(columns)), series


def _least_mixed(
    columns: list[Column], most: int, assess: Callable[[], Assessment]
) -> tuple[list[Column], str]:
    """Where not all fit, those most likely to show trouble, and a remark that says so."""
    if len(columns) <= most:
        return columns, ""
    sizes = {n: row.ess_bulk if row.ess_bulk > 0 else 0 for n, row in assess().parameters.items()}
    kept = set(sorted(columns, key=lambda column: sizes.get(column.name, 0))[:most])
    remark = f": the {most} of {len(columns):,} with the lowest ESS"
    return [column for column in columns if column in kept], remark
