"""Draw a run that has no draws yet: where it stands, and its provisional marginals."""

import math
import textwrap

import numpy as np
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from mcmc_mpi.analysis import outlook
from mcmc_mpi.analysis.outlook import Description
from mcmc_mpi.analysis.panels import PLAIN, inches, margins, short
from mcmc_mpi.findings import Marginal

_LINE_HEIGHT = 0.26
_ROW_HEIGHT = 1.8
_ACROSS = 4
_BEST_COLOUR = "#e0702a"


def text_lines(ahead: Description) -> list[str]:
    sentences = outlook.sentences(ahead)
    if not ahead["provisional"]:
        sentences.append("There is no provisional posterior yet.")
    return [line for sentence in sentences for line in textwrap.wrap(sentence, 110)]


def text_height(lines: list[str]) -> float:
    return 0.4 + _LINE_HEIGHT * len(lines)


def text_panel(lines: list[str], area: SubFigure) -> None:
    width, height = inches(area)
    for number, line in enumerate(lines):
        down = 0.2 + _LINE_HEIGHT * number
        area.text(0.5 / width, 1 - down / height, line, va="top", fontsize=12, **PLAIN)


def marginals_height(count: int) -> float:
    return 0.9 + _ROW_HEIGHT * math.ceil(count / _ACROSS)


def marginal_plots(shown: dict[str, Marginal], ahead: Description, area: SubFigure) -> None:
    """In grey, so that they are not taken for the final ones."""
    rows, across = math.ceil(len(shown) / _ACROSS), min(len(shown), _ACROSS)
    grid = area.add_gridspec(
        rows, across, hspace=0.6, wspace=0.15, **margins(area, 0.5, 0.5, 0.45, 1.0)
    )
    for place, (name, marginal) in enumerate(shown.items()):
        axes = area.add_subplot(grid[place])
        edges = np.linspace(marginal.low, marginal.high, len(marginal.counts) + 1)
        axes.stairs(marginal.counts, edges, fill=True, color="0.75")
        for quantile in marginal.q05, marginal.q50, marginal.q95:
            axes.axvline(quantile, color="0.3", linestyle="--", linewidth=0.8)
        if name in ahead["best_fit"]:
            axes.axvline(ahead["best_fit"][name], color=_BEST_COLOUR)
        axes.set_title(short(name, 30), fontsize=10, pad=3, y=1, **PLAIN)
        axes.set_yticks([])
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    height = inches(area)[1]
    area.suptitle(outlook.provisional_title(len(shown), ahead), y=1 - 0.1 / height)
    key = "Dashed: the 5%, 50% and 95% quantiles. Orange: the best fit so far."
    area.text(0.5, 1 - 0.52 / height, key, ha="center", fontsize=9, color="0.35")
