"""Draw corner, trace, rank and band panels, each from a bounded sample of the draws.

Margins are set in inches, since matplotlib's layout engines take seconds on a hundred axes.
"""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from mcmc_mpi.analysis.columns import Column, all_shapes, stream
from mcmc_mpi.analysis.verdict import FEW_CHAINS
from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.storage.reader import Stored

WIDTH = 12.0
BAND_HEIGHT = 3.6
_COLOUR = "#1f5f9f"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # Names are text, even with a $.
_CORNER_DRAWS = 100_000
_CHAIN_DRAWS = 1_000_000
_CHAINS_SHOWN = 16
_TRACE_POINTS = 400
_RANK_BINS = 16
_BAND_DRAWS = 1_000
_BAND_POINTS = 4_000
_BAND_VALUES_AT_ONCE = 5_000_000


def corner_side(count: int) -> float:
    return max(min(2.0 * count + 1.8, WIDTH), 1.1 * count + 1.8, 5.0)


def corner_plot(stored: Stored, columns: list[Column], remark: str, area: SubFigure) -> None:
    import corner

    step = _step(stored, _CORNER_DRAWS)
    sample = np.column_stack([draws.ravel() for draws in stream(stored, columns, step)])
    sample = sample[np.isfinite(sample).all(axis=1)]
    area.suptitle(f"Posterior{remark}", y=1 - 0.15 / inches(area)[1])
    if len(sample) < max(len(columns), 2):
        area.text(0.5, 0.5, "Too few finite draws", ha="center")
        return
    corner.corner(
        sample,
        fig=area,
        bins=30,
        range=[_limits(values) for values in sample.T],
        labels=[short(column.name, 18) for column in columns],
        label_kwargs=PLAIN,
        color=_COLOUR,
        quantiles=[0.05, 0.5, 0.95],
        levels=[0.5, 0.9],
        smooth=0.8,
        plot_datapoints=len(sample) < 5_000,
        max_n_ticks=3,
        quiet=True,
    )
    width, height = inches(area)
    side = (width - height) / 2
    area.subplots_adjust(**margins(area, side + 1.2, side + 0.5, 1.2, 0.5))
    panel = (height - 1.7) / len(columns)
    for axes in area.axes:
        axes.tick_params(labelsize=8)
        axes.xaxis.set_label_coords(0.5, -0.65 / panel)
        axes.yaxis.set_label_coords(-0.65 / panel, 0.5)
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), ScalarFormatter):
                axis.set_major_formatter("{x:z.12g}")  # An offset would overlap the next panel.


def _limits(values: Floats) -> tuple[float, float]:
    """The range of the draws, without far outliers, and never empty."""
    # Both ends are draws, so that a few draws all lie inside.
    low, inner_low = np.quantile(values, [0.0005, 0.01], method="lower")
    inner_high, high = np.quantile(values, [0.99, 0.9995], method="higher")
    reach = (inner_high - inner_low) / 2
    low, high = max(low, inner_low - reach), min(high, inner_high + reach)
    if high - low <= 1e-12 * abs(high):
        pad = 0.05 * abs(high) or 1
        return low - pad, high + pad
    return low, high


def _chains_grid(count: int) -> tuple[int, int]:
    across = 1 if count <= 3 else 2 if count <= 16 else 3
    return math.ceil(count / across), across


def chains_height(count: int) -> float:
    rows, across = _chains_grid(count)
    return 0.9 + rows * (1.6 if across < 3 else 1.15)


def chain_plots(
    stored: Stored, columns: list[Column], views: list[str], remark: str, area: SubFigure
) -> None:
    """For each column, its traces, its chains' rank histograms, or both side by side."""
    rows, across = _chains_grid(len(columns))
    grid = area.add_gridspec(
        rows, across, hspace=0.65, wspace=0.2, **margins(area, 0.8, 0.3, 0.5, 0.95)
    )
    step = _step(stored, _CHAIN_DRAWS)
    for place, draws in enumerate(stream(stored, columns, step)):
        ratios = [2.5, 1][: len(views)]
        cells = grid[place].subgridspec(1, len(views), width_ratios=ratios, wspace=0.05)
        for cell, view in enumerate(views):
            axes = area.add_subplot(cells[cell])
            axes.tick_params(labelsize=8)
            if view == "trace":
                _trace(axes, draws[_telling_chains(draws)], step)
            else:
                _ranks(axes, draws)
            if cell == 0:
                axes.set_title(short(columns[place].name, 30), fontsize=10, pad=3, y=1, **PLAIN)
            if place >= len(columns) - across:
                axes.set_xlabel("draw" if view == "trace" else "rank", fontsize=9)

    title = " and ".join(f"{view}s" for view in views).capitalize() + remark
    keys = []
    if "trace" in views and stored.chains > _CHAINS_SHOWN:
        keys.append(f"Traces: {_CHAINS_SHOWN} of {stored.chains:,} chains, the extremes included.")
    if "rank" in views:
        row = "chain" if stored.chains <= FEW_CHAINS else "group of chains"
        keys.append(f"Ranks: each row is a {row}; white is even, red too many, blue too few.")
    height = inches(area)[1]
    area.suptitle(title, y=1 - 0.1 / height)
    area.text(0.5, 1 - 0.52 / height, " ".join(keys), ha="center", fontsize=9, color="0.35")


def _telling_chains(draws: Floats) -> Ints:
    """All of a few chains. Of many, a spread that includes the two most extreme."""
    if len(draws) <= _CHAINS_SHOWN:
        return np.arange(len(draws))
    picks = np.linspace(0, len(draws) - 1, _CHAINS_SHOWN).round().astype(np.int64)
    return np.argsort(draws.mean(axis=1))[picks]


def _trace(axes: Axes, draws: Floats, step: int) -> None:
    length = draws.shape[1]
    kept = np.arange(0, length, math.ceil(length / _TRACE_POINTS))
    axes.set_prop_cycle(color=colormaps["tab10"](range(10)))
    marker = "." if length == 1 else ""
    axes.plot(kept * step, draws[:, kept].T, linewidth=0.5, alpha=0.7, marker=marker)
    axes.margins(x=0)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(3))


def _ranks(axes: Axes, draws: Floats) -> None:
    """Each chain's share of the pooled ranks, which is even where the chains agree.

    One of many short chains is uneven by chance. So those are grouped by the mean of their first
    half, and a row is a group's second half: even, unless chains are stuck or drifting.
    """
    rows = list(draws)
    if len(draws) > FEW_CHAINS:
        half = draws.shape[1] // 2
        groups = np.array_split(np.argsort(draws[:, :half].sum(axis=1)), _CHAINS_SHOWN)
        rows = [draws[group, half:].ravel() for group in groups]
    bins = int(np.clip(rows[0].size // 30, 4, _RANK_BINS))
    edges = np.sort(draws, axis=None)[np.arange(1, bins) * draws.size // bins]
    shares = [np.bincount(np.searchsorted(edges, row), minlength=bins) / row.size for row in rows]
    axes.pcolormesh(np.array(shares), cmap="RdBu_r", vmin=0, vmax=2 / bins)
    axes.set(xticks=[], yticks=[])


def band_plot(stored: Stored, name: str, area: SubFigure) -> None:
    """A vector's median and 90% credible band, over its observations where it has any."""
    low, median, high = _band(stored, name)
    axes = area.add_subplot(area.add_gridspec(1, **margins(area, 0.8, 0.3, 0.6, 0.6))[0])
    # Where there are more values than pixels, each point stands for a stretch of them.
    starts = np.arange(0, low.size, math.ceil(low.size / _BAND_POINTS))
    lengths = np.diff(starts, append=low.size)
    middles = starts + (lengths - 1) / 2
    edges = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    axes.fill_between(middles, *edges, color=_COLOUR, alpha=0.3, lw=0, label="90% credible band")
    line = np.add.reduceat(median, starts) / lengths
    few = low.size <= 100
    axes.plot(middles, line, ".-" if few else "-", color=_COLOUR, lw=0.8, label="median")
    if (observed := stored.observed.get(name)) is not None:
        dots = {"markersize": 8 if few else 3, "markeredgewidth": 0, "rasterized": not few}
        style: dict[str, Any] = {"alpha": min(max(3000 / low.size, 0.4), 1), "zorder": 0.5, **dots}
        axes.plot(observed.ravel(), ".", color="#e0702a", label="observed", **style)
    axes.margins(x=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("index" if len(all_shapes(stored)[name]) == 1 else "index, flattened")
    axes.set_title(short(name, 50), loc="left", **PLAIN)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)


def _band(stored: Stored, name: str) -> Floats:
    """The 5%, 50% and 95% quantiles of each element, from draws spread over the whole run."""
    shape = all_shapes(stored)[name]
    chains = slice(None, None, math.ceil(stored.chains / _BAND_DRAWS))
    chain_count = len(range(stored.chains)[chains])
    draws = slice(None, None, math.ceil(stored.draws / (_BAND_DRAWS // chain_count)))
    count = chain_count * len(range(stored.draws)[draws])
    stretch = max(_BAND_VALUES_AT_ONCE // (count * math.prod(shape[1:])), 1)
    parts = []
    for start in range(0, shape[0], stretch):
        block = stored.read(name, draws, slice(start, start + stretch), chains)
        rising = block.reshape(count, -1).T.copy()
        rising.sort()
        finite = count - np.isnan(rising).sum(axis=1, keepdims=True)
        places = ((finite - 1) * np.array([0.05, 0.5, 0.95])).round().astype(np.int64)
        parts.append(np.take_along_axis(rising, places, axis=1))
    return np.concatenate(parts).T


def _step(stored: Stored, most: int) -> int:
    return math.ceil(stored.draws / max(most // stored.chains, 1))


def short(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most - 8]}…{name[-7:]}"


def inches(area: SubFigure) -> tuple[float, float]:
    return area.bbox.width / area.dpi, area.bbox.height / area.dpi


def margins(
    area: SubFigure, left: float, right: float, bottom: float, top: float
) -> dict[str, Any]:
    width, height = inches(area)
    return {
        "left": left / width,
        "right": 1 - right / width,
        "bottom": bottom / height,
        "top": 1 - top / height,
    }
