"""The two experiments of Li et al. on full (BP) and query-directed (DBP) propagation, as a chart.

The paper gives its network's shape but not its arcs, so this one is generated: a tree of 38
two-state nodes over 3 slices. Evidence is in the first slice and the query in the last.
"""

import argparse
import statistics
import time
from pathlib import Path

from matplotlib.figure import Figure

from mcmc_mpi.bayesnet.generate import paper_network

EXPERIMENTS = {
    "One piece of evidence\nnode 30, query 8": ("n8[2]", {"n30[0]": "yes"}),
    "Two pieces\nnodes 31 and 35, query 14": ("n14[2]", {"n31[0]": "yes", "n35[0]": "yes"}),
}
COLOURS = {"bp": "#9a9a9a", "dbp": "#2b7bba"}
INFERENCES, REPEATS = 100, 21


def milliseconds(net, target, evidence, method):
    net.query(target, evidence, method)
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        for _ in range(INFERENCES):
            net.query(target, evidence, method)
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


def bars(axes, title, heights, form):
    for shift, (method, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        places = [i + shift for i in range(len(EXPERIMENTS))]
        drawn = axes.bar(places, heights[method], 0.38, color=colour, label=method.upper())
        axes.bar_label(drawn, fmt=form)
    axes.set_xticks(range(len(EXPERIMENTS)), EXPERIMENTS)
    axes.set_title(title)
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path(), metavar="FOLDER")
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)

    net, cases = paper_network().unroll(), EXPERIMENTS.values()
    times = {method: [milliseconds(net, *case, method) for case in cases] for method in COLOURS}
    kept = {"bp": [len(net)] * len(cases), "dbp": [len(net.relevant(*case)) for case in cases]}
    print("| Experiment | BP, ms | DBP, ms | Nodes kept | Difference in the answers |")
    print("|---|---|---|---|---|")
    for i, (name, case) in enumerate(EXPERIMENTS.items()):
        difference = abs(net.query(*case, "bp")["yes"] - net.query(*case, "dbp")["yes"])
        cells = [name.replace("\n", ": "), *(f"{own[i]:.2f}" for own in times.values())]
        print(f"| {' | '.join(cells)} | {kept['dbp'][i]} of {len(net)} | {difference:.0e} |")

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    bars(left, f"Milliseconds for {INFERENCES} inferences", times, "%.2f")
    bars(right, "Nodes kept", kept, "%d")
    figure.legend(*left.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(folder / "bayesnet-experiments.png", dpi=90)
    net.draw(*list(cases)[1], path=folder / "bayesnet-pruning.png")


if __name__ == "__main__":
    main()
