"""Flips single bits of a run's file, or cuts it short, and counts what readers make of it.

Each trial is a child process, so that a crash or a hang is counted too.
"""

import argparse
import collections
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

import mcmc_mpi as mm

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.storage.released import MODEL, OPTIONS

RUN = OPTIONS | {"sampler": "ram", "draws": 1000}
PATIENCE = 10
OUTCOMES = [
    "the same answers",
    "refused, and recovered whole",
    "refused, and recovered in part",
    "refused",
    "WRONG RECOVERY",
    "SILENTLY DIFFERENT",
    "TRACEBACK",
]


def answers(path):
    with mm.load(path) as result:
        result.export(path.with_suffix(".csv"))
        found = dict(result.summary()), result._stored.observed["flow"].tolist()
    longer = mm.sample(MODEL, output=path, **RUN | {"draws": 1010})
    return found, path.with_suffix(".csv").read_bytes(), longer.draws.tobytes()


def recovery(path, draws):
    from mcmc_mpi.storage.recovery import recover

    try:
        found = recover(path, path.with_name("recovered.h5"))
    except mm.InputError:
        return "refused"
    sound = {row.tobytes() for row in draws.swapaxes(0, 1)}
    if any(row.tobytes() not in sound for row in mm.load(found.path).draws.swapaxes(0, 1)):
        return "WRONG RECOVERY"
    if found.resumable:
        assert mm.sample(MODEL, output=found.path, **RUN).complete
    whole = found.resumable and not (found.lost_draws or found.lost_observed)
    return f"refused, and recovered {'whole' if whole else 'in part'}"


def outcome(path, expected, draws):
    try:
        return "the same answers" if answers(path) == expected else "SILENTLY DIFFERENT"
    except mm.InputError:
        return "refused" if draws is None else recovery(path, draws)


def trial(data, expected, draws):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.h5")
        path.write_bytes(data)
        if (child := os.fork()) == 0:
            signal.alarm(PATIENCE)
            try:
                os._exit(OUTCOMES.index(outcome(path, expected, draws)))
            except Exception as error:
                print(repr(error)[:200], file=sys.stderr)
            finally:
                os._exit(OUTCOMES.index("TRACEBACK"))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return OUTCOMES[status] if status >= 0 else "HANG" if status == -signal.SIGALRM else "CRASH"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flips", type=int, default=1000)
    parser.add_argument("--cuts", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-recovery", action="store_true")
    parser.add_argument("--file", type=Path, help="a file of this very run, as in another format")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.h5")
        if options.file:
            shutil.copy(options.file, path)
        draws = mm.sample(MODEL, output=path, **RUN).draws
        data = np.fromfile(path, np.uint8)
        expected, draws = answers(path), None if options.no_recovery else draws
    chance = np.random.default_rng(options.seed)
    # Half of the flips go anywhere. The others go to HDF5's structures and the run's own records,
    # which are known by zeros among other bytes, or by the quotes of JSON.
    filled, quotes = (np.convolve(is_one, np.ones(33), "same") for is_one in (data > 0, data == 34))
    records = np.flatnonzero((filled > 0) & (filled < 28) | (quotes > 2))
    flips, cuts = collections.Counter(), collections.Counter()
    for number in range(options.flips):
        flipped = data.copy()
        flipped[chance.choice(records if number % 2 else len(data))] ^= 1 << int(chance.integers(8))
        flips[trial(flipped, expected, draws)] += 1
    for length in chance.integers(len(data), size=options.cuts):
        cuts[trial(data[:length], expected, draws)] += 1
    for title, counts in ("flipped bits", flips), ("cuts", cuts):
        print(f"{counts.total():,} {title} in {len(data):,} bytes")
        for name, count in counts.most_common():
            print(f"{count:8,}  {name}")


if __name__ == "__main__":
    main()
