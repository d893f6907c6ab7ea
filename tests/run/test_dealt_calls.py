"""Dealing single calls gives what dealing whole chains gives, and a stop loses none of them."""

import collections
import itertools
import math
import os
import random
import time

import numba
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as some

import mcmc_mpi as mm
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.samplers.tempering import Tempering
from mcmc_mpi.storage.journal import Journal
from tests.support import BOX, assert_same_run, gaussian, stop_every

SAMPLERS = ["auto", "dream", "tempering"]
SHORT = {"chains": 5, "warmup": 80, "draws": 30, "thin": 2, "seed": 1, "quiet": True}
MIXING = np.random.default_rng(0).normal(size=(3, 50)) / 7


def troubled(x):
    if x[0] > 2:
        raise ValueError("dry")
    return math.nan if x[1] > 2 else -math.inf if x[2] > 2 else gaussian(x), 2 * x


MODELS = {
    "troubled": mm.Model(troubled, BOX, derived={"twice": 3}, isolate=False),
    "compiled": mm.Model(numba.njit(lambda x: -np.sum(x * x) if x[0] < 1 else np.nan), BOX),
    "vectorised": mm.Model(lambda x: -((x @ MIXING) ** 2).sum(1), BOX, vectorized=True, batch=2),
}


def deal_calls(monkeypatch, slowness=lambda: 9):
    monkeypatch.setattr(Dispatcher, "slowness", lambda _: slowness())


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_both_ways_give_the_same_draws_and_counts(monkeypatch, sampler, kind):
    options = SHORT | {"sampler": sampler, "on_error": "reject"}
    deal_calls(monkeypatch, lambda: 0)
    whole = mm.sample(MODELS[kind], **options)
    deal_calls(monkeypatch)
    dealt = mm.sample(MODELS[kind], **options)
    assert_same_run(whole, dealt)
    ours, theirs = whole._stored.status, dealt._stored.status
    assert (ours.in_warmup, ours.after_warmup) == (theirs.in_warmup, theirs.after_warmup)
    assert whole.statistics == dealt.statistics


@settings(
    derandomize=True,
    deadline=None,
    max_examples=12,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(some.sampled_from(SAMPLERS), some.integers(1, 9), some.integers(1, 3), some.integers(1, 300))
def test_changing_ways_at_any_time_changes_nothing_and_wastes_no_call(
    monkeypatch, sampler, chains, thin, ahead
):
    calls, chance = itertools.count(), random.Random(ahead)
    model = mm.Model(lambda x: gaussian(x) + 0 * next(calls), BOX)
    options = SHORT | {"sampler": sampler, "chains": chains, "thin": thin, "draws": 50}
    with monkeypatch.context() as patch:
        deal_calls(patch, lambda: chance.choices([0, 0.7, 9], [1, 20, 6])[0])
        patch.setattr("mcmc_mpi.run.lookahead._CALLS_A_RANK", ahead)
        patch.setattr("mcmc_mpi.parallel.dealing.LONGEST_JOB", 1e-4)
        patch.setattr("mcmc_mpi.run.jobs.block_length", lambda _: 4)
        changing = mm.sample(model, **options)
    assert next(calls) == changing.evaluations
    assert_same_run(changing, mm.sample(model, **options))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_finished_call_is_made_again_after_a_stop(monkeypatch, tmp_path, sampler):
    made, path = collections.Counter(), tmp_path / "fit.h5"

    def counted(x):
        made[x.tobytes()] += 1
        return gaussian(x), 2 * x

    model = mm.Model(counted, BOX, derived={"twice": 3}, noisy=True)
    options = SHORT | {"sampler": sampler, "warmup": None if sampler == "auto" else 60}
    whole, stops = mm.sample(model, **options), 0
    made.clear()
    deal_calls(monkeypatch)
    monkeypatch.setattr("mcmc_mpi.run.calls.SHORTEST_JOB", 0)
    monkeypatch.setattr("mcmc_mpi.run.unsaved._SLACK", 5_000)
    stop_every(monkeypatch, whole.evaluations // 8)
    while True:
        try:
            result = mm.sample(model, output=path, **options)
            break
        except mm.Interrupted as stop:
            stop.result.close()
            stops += 1
    assert_same_run(whole, result)
    # Each stop may drop the one reply that came with it.
    assert stops > 10 and made.total() <= whole.evaluations + stops
    assert os.listdir(tmp_path) == ["fit.h5"]


def test_a_stop_in_a_search_at_the_very_last_step_changes_nothing(monkeypatch, tmp_path):
    model, adapt, ends = mm.Model(gaussian, BOX), Tempering.adapt, []
    options = SHORT | {"sampler": "tempering", "warmup": 0, "thin": 1, "draws": 400}
    monkeypatch.setattr(Tempering, "adapt", lambda *given: ends.append(given[2]) or adapt(*given))
    mm.sample(model, **options)
    options["draws"] = last = ends[-1]
    whole = mm.sample(model, **options)

    def stopping(*given):
        if given[2] == last:
            raise mm.Interrupted("stopped by the test")
        return adapt(*given)

    with monkeypatch.context() as patch, pytest.raises(mm.Interrupted):
        patch.setattr(Tempering, "adapt", stopping)
        mm.sample(model, output=tmp_path / "fit.h5", **options)
    assert_same_run(whole, mm.sample(model, output=tmp_path / "fit.h5", **options))


def test_a_long_search_for_starts_takes_few_batches(monkeypatch):
    serve, batches = mm.run.calls.Caller.serve, []
    monkeypatch.setattr(
        mm.run.calls.Caller, "serve", lambda *a, **k: batches.append(1) or serve(*a, **k)
    )
    model = mm.Model(lambda x: 0.0 if (x > 4).all() else -math.inf, BOX)
    result = mm.sample(model, sampler="mh", warmup=0, draws=1, seed=1, quiet=True)
    assert (result.draws > 4).all() and result.evaluations > 400 and len(batches) < 20


def test_a_slow_call_among_quick_ones_has_the_next_dealt_singly(monkeypatch):
    calls, jobs, enter = itertools.count(), [], Dispatcher._time
    monkeypatch.setattr(Dispatcher, "_time", lambda *given: jobs.append(given[2]) or enter(*given))
    model = mm.Model(lambda x: (next(calls) == 5_000 and time.sleep(0.2)) or gaussian(x), BOX)
    for sampler in "ram", "auto":
        calls, jobs[:] = itertools.count(), []
        mm.sample(model, sampler=sampler, warmup=200, draws=3_000, thin=10, seed=1, quiet=True)
        slow = next(place for place, job in enumerate(jobs) if job.longest >= 0.2)
        assert max(job.tally.calls for job in jobs[slow + 1 : slow + 40]) == 1
        assert max(job.tally.calls for job in jobs[slow + 40 :]) > 100


def test_a_file_that_grows_by_single_draws_is_filled(monkeypatch, tmp_path):
    monkeypatch.setattr("mcmc_mpi.run.stopping._FIRST_ROOM", 1)
    result = mm.sample(mm.Model(gaussian, BOX), output=tmp_path / "fit.h5", **SHORT | {"draws": 10})
    assert result.draws.shape == (5, 10, 3)


def test_an_error_in_a_search_names_its_point_and_no_chain(monkeypatch):
    def adapt(self, state, step, evaluate):
        evaluate(np.array([[1.0, 2, 3]]))

    monkeypatch.setattr("mcmc_mpi.samplers.dream.Dream.adapt", adapt)
    with pytest.raises(mm.ModelError, match=r"the model failed at a=1\.0, b=2\.0, c=3\.0"):
        mm.sample(mm.Model(lambda x: 1 / int(x[0] != 1), BOX), sampler="dream", **SHORT)


@pytest.fixture
def journal_file(tmp_path):
    journal = Journal(tmp_path / "fit.h5", "abc", 2)
    for row in np.arange(12.0).reshape(4, 1, 3):
        journal.add([row])
    journal.close()
    return tmp_path / ".fit.h5.calls"


def recalled(path, origin="abc"):
    journal = Journal(path.with_name("fit.h5"), origin, 2)
    found = [journal.recall(np.array([[x, x + 1.0]])) for x in (0, 3, 6, 9, 0)]
    journal.close()
    return [None if one is None else one[0].item() for one in found]


def test_a_journal_gives_each_call_once_and_only_to_its_own_run(journal_file):
    assert recalled(journal_file) == recalled(journal_file) == [2, 5, 8, 11, None]
    assert recalled(journal_file, "xyz") == [None] * 5 and not journal_file.exists()


def test_a_damaged_journal_gives_nothing_wrong(journal_file):
    whole = journal_file.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :]
        for damaged in whole[:place], flipped:
            journal_file.write_bytes(damaged)
            found = [one for one in recalled(journal_file) if one is not None]
            assert found == [2, 5, 8][: len(found)]
