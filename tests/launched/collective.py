"""Tests that run on every rank. test_jobs.py starts them."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest
from mpi4py import MPI

import mcmc_mpi as mm
from mcmc_mpi.parallel.batch import map_rows
from mcmc_mpi.parallel.connection import connect
from mcmc_mpi.parallel.shared_data import share
from mcmc_mpi.samplers import SAMPLERS
from tests.support import BOX, assert_same_run, gaussian

pytestmark = pytest.mark.mpi(min_size=3)
WORLD = MPI.COMM_WORLD
SHORT = {"chains": 19, "warmup": 120, "draws": 60, "thin": 2, "seed": 1, "quiet": True}
MATRIX = np.random.default_rng(0).normal(size=(3, 50)) / 7


def shifted(x, data):
    return -0.5 * np.sum((x - data.centre) ** 2), 2 * x


DATA = {"data": lambda: {"centre": np.arange(3.0), "unused": 1}, "derived": {"twice": 3}}
MODELS = {
    "plain": mm.Model(shifted, BOX, **DATA),
    "compiled": mm.Model(numba.njit(shifted), BOX, **DATA),
    "vectorised": mm.Model(lambda x: -((x @ MATRIX) ** 2).sum(1), BOX, vectorized=True),
}


def compare_with_one_rank(model, **options):
    results = [mm.sample(model, schedule=name, **options) for name in ("static", "dynamic")]
    if WORLD.rank == 0:
        alone = mm.sample(model, comm=MPI.COMM_SELF, **options)
        for result in results:
            assert_same_run(alone, result)
        assert (results[0]._stored.work["rank_steps"][:3] > 0).all()
    else:
        assert results == [None, None]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_gives_the_draws_of_one_rank(sampler):
    compare_with_one_rank(MODELS["plain"], sampler=sampler, **SHORT)


@pytest.mark.parametrize("kind", ["compiled", "vectorised"])
def test_each_kind_of_model_stops_where_one_rank_does(kind):
    compare_with_one_rank(MODELS[kind], chains=19, ess=500, seed=1, quiet=True)


@pytest.mark.parametrize("sampler", ["auto", "dream", "tempering"])
def test_dealt_calls_give_the_draws_of_whole_chains(monkeypatch, sampler):
    options = SHORT | {"sampler": sampler, "chains": 2, "warmup": 60, "draws": 20}
    whole = mm.sample(MODELS["plain"], **options)
    monkeypatch.setattr("mcmc_mpi.run.dispatch.Dispatcher.slowness", lambda _: 9)
    monkeypatch.setattr("mcmc_mpi.run.calls.SHORTEST_JOB", 0)
    dealt = mm.sample(MODELS["plain"], schedule="static", **options)
    if WORLD.rank == 0:
        assert_same_run(whole, dealt)
        calls = dealt._stored.work["rank_calls"]
        assert calls.sum() == dealt.evaluations and calls[: 2 if sampler == "dream" else 3].all()


@pytest.mark.parametrize("lack", ["room", "support"])
def test_chains_travel_in_messages_where_a_window_cannot_be_had(monkeypatch, lack):
    def unsupported(*_, **__):
        raise MPI.Exception(MPI.ERR_INTERN)

    if lack == "room":
        monkeypatch.setattr("mcmc_mpi.parallel.windows._MPI_NEEDS_PER_RANK", 10**15)
    else:
        monkeypatch.setattr(MPI, "Win", SimpleNamespace(Allocate_shared=unsupported))
    compare_with_one_rank(MODELS["plain"], sampler="ram", **SHORT)


@pytest.mark.parametrize("visible", [True, False])
def test_a_node_holds_one_copy_of_the_data_if_its_ranks_see_each_other(monkeypatch, visible):
    if not visible:
        monkeypatch.setattr("mcmc_mpi.parallel.shared_data._open", lambda *_: None)
    world = connect()
    grid = share(world, {"grid": np.arange(1000.0)} if world.is_root else None).arrays["grid"]
    np.testing.assert_array_equal(grid, np.arange(1000.0))
    world.barrier()
    if world.node.rank == 0:
        grid[0] = -1
    world.barrier()
    assert (grid[0] == -1) == (visible or world.node.rank == 0)
    world.close()


def test_one_ranks_exception_is_raised_on_all():
    model = mm.Model(lambda x: 1 / (WORLD.rank - 2), BOX)
    with pytest.raises(mm.ModelError, match="ZeroDivisionError"):
        mm.sample(model, schedule="static", **SHORT)


def test_ranks_with_different_priors_are_refused():
    with pytest.raises(mm.InputError, match="rank 1 has other"):
        mm.sample(mm.Model(gaussian, {"a": (0, 1 + WORLD.rank)}), **SHORT)


@pytest.mark.parametrize("schedule", ["static", "dynamic"])
def test_rows_are_mapped_in_order(schedule):
    world, rows = connect(), np.arange(20_002).reshape(-1, 2)
    mapped = map_rows(world, lambda some: some * 0.5, rows if world.is_root else None, 2, schedule)
    assert np.array_equal(mapped, rows * 0.5) if world.is_root else mapped is None
