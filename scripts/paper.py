"""Redraws figures 3 to 8 of Zhou, Liu and Wang (2017) from real runs, for two models.

The cheap one is the paper's banana. The costly one also sleeps in each call, which stands in for
a simulator on a core of its own, and takes a hundredth of the draws.
"""

import argparse
import itertools
import json
import os
from pathlib import Path

from measuring import MPIEXEC, banana, banana_model, on_ranks

# isort: split
import numpy as np
from matplotlib.figure import Figure

import mcmc_mpi as mm

SCHEDULES = "static", "dynamic"
BY_DRAWS = [(10, draws) for draws in (1000, 2000, 3000, 4000)]
BY_CHAINS = [(chains, 3000) for chains in (6, 10, 14, 18)]
FIGURES = {4: ("static", BY_DRAWS), 5: ("static", BY_CHAINS)}
FIGURES |= {6: ("dynamic", BY_CHAINS), 7: ("dynamic", BY_DRAWS)}
STUDIES = {"cheap": (0.0, 1), "costly": (0.005, 100)}  # Seconds of sleep, and divisor of draws.


def measure(study, ranks, launcher, repeats):
    sleep, divisor = STUDIES[study]
    keys = list(itertools.product(SCHEDULES, sorted({*BY_DRAWS, *BY_CHAINS}))) * repeats
    paper = {"sampler": "ram", "warmup": 0, "target_acceptance": 0.23}
    cases = [
        [
            {"sleep": sleep},
            paper | {"schedule": schedule, "chains": chains, "draws": draws // divisor},
        ]
        for schedule, (chains, draws) in keys
    ]
    for (schedule, size), case in zip(keys, on_ranks(ranks, cases, launcher), strict=True):
        case |= {"study": study, "ranks": ranks, "schedule": schedule, "size": size}
        yield case


def draw_bananas(folder):
    figure = Figure((8, 6), layout="constrained")
    x1, x2 = np.meshgrid(np.linspace(-32, 32, 300), np.linspace(-36, 9, 300))
    panels = figure.subplots(2, 2, sharex=True, sharey=True).flat
    cases = itertools.product((1000, 4000), ("mh", "ram"))
    for axes, (draws, sampler) in zip(panels, cases, strict=True):
        options = {"chains": 1, "warmup": 0, "scale": 0.5, "initial": [0, 0], "seed": 1}
        result = mm.sample(banana_model(), sampler=sampler, draws=draws, quiet=True, **options)
        axes.contour(
            x1, x2, banana(np.array([x1, x2])), [-4.6, -3, -0.7], colors="0.6", linestyles="-"
        )
        axes.plot(*result.draws[0].T, ".", markersize=2)
        axes.set(title=f"{draws:,} draws, {'with' if sampler == 'ram' else 'no'} adaptation")
    figure.supxlabel("x1")
    figure.supylabel("x2")
    figure.savefig(folder / "figure-3.png", dpi=90)


class Times:
    def __init__(self, records, study, cores):
        self._records = [record for record in records if record["study"] == study]
        self.ranks = np.array(sorted({record["ranks"] for record in self._records}))
        self.study, self.cores = study, cores
        self.sleep, self._divisor = STUDIES[study]

    def seconds(self, schedule, size):
        runs = [r for r in self._records if (r["schedule"], tuple(r["size"])) == (schedule, size)]
        return np.array(
            [np.median([r["seconds"] for r in runs if r["ranks"] == n]) for n in self.ranks]
        )

    def plot(self, axes, values, size):
        label = f"{size[0]} chains, {size[1] // self._divisor:,} draws"
        (line,) = axes.plot(self.ranks, values, "o-", label=label)
        over = self.ranks > self.cores
        axes.plot(
            self.ranks[over], values[over], "o", color=line.get_color(), markerfacecolor="white"
        )
        axes.set(xlabel="ranks", xticks=self.ranks)

    def figure(self, title):
        model = (
            f"a model that sleeps {self.sleep * 1e3:g} ms a call" if self.sleep else "the banana"
        )
        figure = Figure((9, 3.8), layout="constrained")
        figure.suptitle(
            f"{title}: {model}\nHollow points have more ranks than the {self.cores} cores"
        )
        return figure, figure.subplots(1, 2)


def draw_times(times, folder):
    for number, (schedule, sizes) in FIGURES.items():
        figure, (left, right) = times.figure(f"{schedule.capitalize()} dealing")
        for size in sizes:
            seconds = times.seconds(schedule, size)
            times.plot(left, seconds, size)
            times.plot(right, seconds[0] / seconds, size)
        right.plot(times.ranks, times.ranks, ":", color="0.5")
        left.set(ylabel="seconds, start-up aside", ylim=0)
        right.set(ylabel="speed-up", ylim=0)
        right.legend()
        figure.savefig(folder / f"figure-{number}-{times.study}.png", dpi=90)
    figure, panels = times.figure("Static time minus dynamic time")
    for axes, sizes in zip(panels, (BY_DRAWS, BY_CHAINS), strict=True):
        for size in sizes:
            times.plot(axes, times.seconds("static", size) - times.seconds("dynamic", size), size)
        axes.axhline(0, color="0.5", linestyle=":")
        axes.set(ylabel="seconds")
        axes.legend()
    figure.savefig(folder / f"figure-8-{times.study}.png", dpi=90)
    for schedule in SCHEDULES:
        seconds = times.seconds(schedule, BY_CHAINS[-1])
        speed_ups = " ".join(f"{value:.2f}" for value in seconds[0] / seconds)
        print(f"{times.study}, {schedule}, 18 chains: {seconds[0]:.3f} s; speed-ups {speed_ups}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("paper-figures"))
    parser.add_argument("--launcher", default=MPIEXEC, help="such as 'srun --mpi=pmi2'")
    parser.add_argument("--ranks", type=int, default=8, help="the most to use")
    parser.add_argument("--repeats", type=int, default=5, help="of the cheap study")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    # What this process may really use: an allocation can promise more than a node has.
    cores = len(os.sched_getaffinity(0))
    draw_bananas(options.output)
    records = []
    for study, ranks in itertools.product(STUDIES, range(1, options.ranks + 1)):
        repeats = options.repeats if study == "cheap" else 1
        records += measure(study, ranks, options.launcher, repeats)
    (options.output / "times.json").write_text(json.dumps({"cores": cores, "runs": records}))
    for study in STUDIES:
        draw_times(Times(records, study, cores), options.output)


if __name__ == "__main__":
    main()
