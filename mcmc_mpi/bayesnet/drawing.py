"""Draw a network with its evidence, its query and the part that pruning keeps."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Patch
from matplotlib.path import Path as Line

from mcmc_mpi.bayesnet.evidence import Findings, code
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import STATE_BITS
from mcmc_mpi.bayesnet.layout import Point, arrange
from mcmc_mpi.bayesnet.posteriors import Marginals
from mcmc_mpi.errors import InputError
from mcmc_mpi.files import whole_file
from mcmc_mpi.tables import printable

MAX_NODES = 1500
_FILLS = {"query": "#f5b26b", "evidence": "#8fc1e8", "used": "#d5ecd0", "pruned": "#ffffff"}
_INK, _FAINT = "#222222", "#b4b4b4"
# Lengths are in inches.
_CHARACTER, _LINE, _PADDING, _LEGEND = 0.068, 0.14, 0.12, 0.7
_MAX_PIXELS = 8000
_SHOWN_STATES = 4


def draw(
    graph: Graph,
    posteriors: Marginals,
    given: Findings,
    used: Sequence[str],
    path: str | os.PathLike[str] | None,
) -> Figure:
    file_type(path or "")
    kept = {graph.index[name] for name in used} if posteriors else set(graph.order)
    roles, notes = _roles(graph, posteriors, given, kept)
    title = f"DBP uses the tables of {len(kept):,} of {len(graph.names):,} nodes"
    nodes = list(graph.order)
    if len(nodes) > MAX_NODES:
        nodes = [v for v in nodes if v in roles]
        title += "; the others are not drawn"
    if len(nodes) > MAX_NODES:
        raise InputError(f"A drawing holds {MAX_NODES:,} nodes, and this one needs {len(nodes):,}.")
    labels = {v: [_short(graph.names[v]), *notes.get(v, [])] for v in nodes}
    sizes = {
        v: (_CHARACTER * max(map(len, lines)) + _PADDING, _LINE * len(lines) + _PADDING)
        for v, lines in labels.items()
    }
    centres, arcs, width, height = arrange(graph, sizes)

    margin = max(0.3, (5.5 - width) / 2)
    size = width + 2 * margin, height + 0.2 + _LEGEND
    figure = Figure(figsize=size, dpi=min(110, _MAX_PIXELS / max(size)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-margin, width + margin))
    axes.set(ylim=(height + 0.2, -_LEGEND))
    axes.set_axis_off()
    for v in nodes:
        _box(axes, centres[v], sizes[v], labels[v], roles.get(v, "pruned"))
    for (_, child), points in arcs.items():
        _arc(axes, points, child in kept)
    if posteriors:
        keys = [Patch(fc=fill, ec=_INK, lw=0.6, label=role) for role, fill in _FILLS.items()]
        figure.legend(
            handles=keys, loc="upper center", ncols=4, frameon=False, fontsize=9, title=title
        )
    if path is not None:
        save(figure, path)
    return figure


def file_type(path: str | os.PathLike[str]) -> str:
    kind = Path(path).suffix[1:].lower() or "png"
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"Cannot write a picture of type {kind!r}: use png, pdf or svg.")
    return kind


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    with whole_file(path, None) as file:
        figure.savefig(file, format=file_type(path))


def _roles(
    graph: Graph, posteriors: Marginals, given: Findings, kept: set[int]
) -> tuple[dict[int, str], dict[int, list[str]]]:
    roles, notes = dict.fromkeys(kept, "used"), {}
    for piece in given.codes:
        v = piece >> STATE_BITS
        roles[v], state = "evidence", piece - code(v, 0)
        notes[v] = ["soft" if v in given.likelihoods else f"= {_short(graph.states[v][state])}"]
    for name, posterior in posteriors.items():
        v = graph.index[name]
        likeliest = sorted(posterior, key=posterior.__getitem__)[-_SHOWN_STATES:]
        notes[v] = [f"{_short(s)} {p:.3f}" for s, p in posterior.items() if s in likeliest]
        roles[v] = "query"
    return roles, notes


def _short(label: object) -> str:
    text = printable(str(label))
    return text if len(text) <= 28 else f"{text[:18]}…{text[-9:]}"


def _box(axes: Axes, centre: Point, size: Point, lines: list[str], role: str) -> None:
    pruned = role == "pruned"
    corner = centre[0] - size[0] / 2, centre[1] - size[1] / 2
    shape = "round,pad=0,rounding_size=0.06"
    edge = _FAINT if pruned else _INK
    axes.add_artist(
        FancyBboxPatch(corner, *size, shape, fc=_FILLS[role], ec=edge, lw=0.8, zorder=2)
    )
    style: dict[str, Any] = {"family": "monospace", "size": 8, "ha": "center", "va": "center"}
    axes.text(
        *centre, "\n".join(lines), color="#777777" if pruned else _INK, parse_math=False, **style
    )


def _arc(axes: Axes, points: list[Point], used: bool) -> None:
    arrow = FancyArrowPatch(
        path=Line(points),
        arrowstyle="-|>",
        mutation_scale=9,
        color=_INK if used else _FAINT,
        lw=1.2 if used else 0.6,
        zorder=1.5 if used else 1,
    )
    axes.add_artist(arrow)
