"""Place nodes in layers, parents above children, and lead long arcs between the nodes."""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import isotonic_regression

from mcmc_mpi.bayesnet.graph import Graph

Point: TypeAlias = tuple[float, float]  # In inches, rightward and downward.

_SLICE = re.compile(r"\[(\d{1,9})\]$")
_GAP, _LAYER = 0.1, 0.3
_LONGEST_LED = 20  # An arc across more layers than this is drawn straight.
_CENTRING = 0.88  # Keeps a deep network from drifting sideways.
_BAND = 8  # Time slices with this many nodes are set one under another.


class Layout(NamedTuple):
    centres: dict[int, Point]
    arcs: dict[tuple[int, int], list[Point]]
    width: float
    height: float


def arrange(graph: Graph, sizes: Mapping[int, Point]) -> Layout:
    """Lay out the nodes that have a size, which come parents first."""
    parents = {v: [u for u in graph.families[v][:-1] if u in sizes] for v in sizes}
    depth = _depths(graph, parents)
    # A long arc gets a waypoint, with a negative number, in each layer that it crosses.
    routes, numbers = {}, itertools.count(-1, -1)
    for v, own in parents.items():
        for u in own:
            between = range(depth[u] + 1, depth[v])
            waypoints = {next(numbers): level for level in between if len(between) < _LONGEST_LED}
            depth |= waypoints
            routes[u, v] = [u, *waypoints, v]
    layers: list[list[int]] = [[] for _ in range(max(depth.values()) + 1)]
    for v, level in depth.items():
        layers[level].append(v)
    layers = [layer for layer in layers if layer]
    size = {v: sizes.get(v, (0.0, 0.0)) for v in depth}
    x = _across(layers, list(routes.values()), size)

    y: dict[int, float] = {}
    reach: dict[int, float] = {}
    bottom = 0.0
    for layer in layers:
        half = max(size[v][1] for v in layer) / 2
        top = bottom + _LAYER * (1 + len(layer) / 25) if y else 0.0
        y |= dict.fromkeys(layer, top + half)
        reach |= dict.fromkeys(layer, half)
        bottom = top + 2 * half

    def port(v: int, toward: int, side: int) -> Point:
        lean = np.tanh(x[toward] - x[v]) * 0.4 * size[v][0]
        return x[v] + lean, y[v] + side * size[v][1] / 2

    arcs = {}
    for (u, v), route in routes.items():
        passes = [(x[w], y[w] + side * reach[w]) for w in route[1:-1] for side in (-1, 1)]
        arcs[u, v] = [port(u, route[1], 1), *passes, port(v, route[-2], -1)]
    width = max(x[v] + size[v][0] / 2 for v in x)
    return Layout({v: (x[v], y[v]) for v in sizes}, arcs, width, bottom)


def _depths(graph: Graph, parents: Mapping[int, list[int]]) -> dict[int, int]:
    bands: dict[int, list[int]] = {}
    for v in parents:
        match = _SLICE.search(graph.names[v])
        bands.setdefault(int(match[1]) if match else -1, []).append(v)
    band = {v: t for t, nodes in bands.items() for v in nodes}
    in_order = all(band[u] <= band[v] for v in parents for u in parents[v])
    if not in_order or len(parents) < _BAND * len(bands):
        bands = {0: list(parents)}

    depth: dict[int, int] = {}
    top = 0
    for _, nodes in sorted(bands.items()):
        children: dict[int, list[int]] = {v: [] for v in nodes}
        for v in nodes:
            depth[v] = max([top, *(depth[u] + 1 for u in parents[v])])
            for u in parents[v]:
                children.get(u, []).append(v)
        for v in reversed(nodes):
            if len(children[v]) > len(parents[v]):
                depth[v] = min(depth[u] for u in children[v]) - 1
        top = 1 + max(depth[v] for v in nodes)
    return depth


def _across(
    layers: list[list[int]], routes: list[list[int]], size: Mapping[int, Point]
) -> dict[int, float]:
    """Draw each node toward its neighbours, as far as the others in its layer allow."""
    above: dict[int, list[int]] = {v: [] for v in size}
    below: dict[int, list[int]] = {v: [] for v in size}
    for route in routes:
        for upper, lower in itertools.pairwise(route):
            above[lower].append(upper)
            below[upper].append(lower)
    both = {v: above[v] + below[v] for v in size}
    x = dict.fromkeys(size, 0.0)
    for pulls in [*[above, below] * 6, above, both, both]:
        for layer in reversed(layers) if pulls is below else layers:
            wish = {v: sum(x[u] for u in pulls[v] or [v]) / (len(pulls[v]) or 1) for v in layer}
            layer.sort(key=wish.__getitem__)
            widths = np.array([size[v][0] + _GAP for v in layer])
            packed = np.cumsum(widths) - widths / 2
            wishes = _CENTRING * np.array([wish[v] for v in layer])
            placed = isotonic_regression(wishes - packed).x + packed
            x.update(zip(layer, placed.tolist(), strict=True))
    left = min(x[v] - size[v][0] / 2 for v in x)
    return {v: place - left for v, place in x.items()}
