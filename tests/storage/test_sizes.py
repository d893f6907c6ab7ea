"""Saving and restoring copy no state, and what cannot fit is refused at once."""

import tracemalloc

import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi import memory
from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.status import Status
from mcmc_mpi.storage.writer import Checkpoint, Writer
from tests.support import BOX, gaussian


def test_a_state_is_saved_and_restored_in_pieces(tmp_path):
    arrays = [np.arange(5_000_001.0), np.zeros((3, 0)), np.arange(7)]
    header = Header(
        settings={"chains": 1, "seed": 1},
        model={"parameters": [["x", []]], "derived": [], "priors": []},
        state=[["chains/part", array.dtype.str, array.shape] for array in arrays],
        versions={},
    )
    restored = [np.zeros_like(array) for array in arrays]
    writer, checkpoint = Writer(tmp_path / "fit.h5", header, {}), Checkpoint(Status(), arrays, {})
    tracemalloc.start()
    try:
        writer.rebuild(1, checkpoint, lambda: None)
        writer.commit(checkpoint)
        writer.close()
        writer.reopen().restore_state(restored)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < header.state_bytes / 3
    assert all(map(np.array_equal, arrays, restored))


def test_the_working_copies_of_a_state_count(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2 * 10**9)
    model = mm.Model(gaussian, {"x": [(-1, 1)] * 2000})
    with pytest.raises(mm.InputError, match=r"needs 2\.5 GB of memory, for a state of 641"):
        mm.sample(model, sampler="ram", chains=40, output=tmp_path / "fit.h5")
    assert not list(tmp_path.iterdir())


def test_draws_in_memory_count_against_the_same_limit(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 10**9)
    with pytest.raises(mm.InputError, match="give an output file"):
        mm.sample(mm.Model(gaussian, BOX), sampler="ram", draws=2 * 10**6)
