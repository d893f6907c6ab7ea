"""Files that version 0.1.0 wrote, in format 1, with the model and options that made them.

Each sampler has a finished one, and one that was stopped with some chains ahead of others.
"""

import lzma
from pathlib import Path

import numpy as np

import mcmc_mpi as mm

OPTIONS = {"chains": 4, "warmup": 100, "draws": 40, "seed": 1, "quiet": True}
MODEL = mm.Model(
    lambda x, data: (-0.5 * float(x @ x), x[0] + data.level),
    {"a": (-10, 10), "b": [(-10, 10)]},
    data={"level": np.array([1.0, 2.0])},
    derived={"flow": 2},
    observed={"flow": "level"},
)


def unpack(folder, sampler, stage):
    """`stage` is "finished" or "unfinished"."""
    path = folder / f"{sampler}-{stage}.h5"
    packed = Path(__file__).with_name("format1") / f"{path.name}.xz"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return path
