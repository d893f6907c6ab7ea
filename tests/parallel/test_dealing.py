"""The dealer, against simulated ranks."""

import heapq

import numpy as np
from hypothesis import given
from hypothesis import strategies as some

from mcmc_mpi.parallel.dealing import Dealer


def simulate(dealer, steps, goal, costs, boundary=10**9):
    """The jobs with their ranks, and the time that they took."""
    dealer.begin(steps, goal)
    now, out, jobs, idle = 0.0, [], [], set(range(dealer.ranks))
    while True:
        for rank in sorted(idle):
            if job := dealer.take(rank, goal, boundary):
                assert (steps[job.chains] == job.step).all() and job.step < job.end <= goal
                assert job.step // boundary == (job.end - 1) // boundary
                steps[job.chains] = -1
                idle.remove(rank)
                heapq.heappush(out, (now + job.work * costs[rank], rank, job))
        if not out:
            return jobs, now
        now, rank, job = heapq.heappop(out)
        dealer.finish(rank, job, job.work * costs[rank])
        steps[job.chains] = job.end
        idle.add(rank)
        jobs.append((rank, job))


@given(
    some.lists(some.integers(0, 40), min_size=1, max_size=50),
    some.lists(some.sampled_from([1e-8, 1e-5, 1e-2, 10]), min_size=1, max_size=9),
    some.sampled_from(["static", "dynamic"]),
    some.integers(1, 9),
    some.integers(1, 50),
)
def test_every_step_is_dealt_once_in_whole_groups(starts, costs, schedule, grain, boundary):
    steps = np.repeat(starts, grain)[: max(1, len(starts) * grain - 2)]
    dealer = Dealer(len(steps), len(costs), 4, schedule, grain)
    jobs, _ = simulate(dealer, steps, 40, costs, boundary)
    assert (steps == 40).all()
    assert all(job.first % grain == 0 for _, job in jobs)
    if schedule == "static":
        owners = {(chain, rank) for rank, job in jobs for chain in range(job.first, job.stop)}
        assert len(owners) == len({chain for chain, _ in owners})


def test_costly_chains_go_singly_to_faster_ranks():
    costs, times = [0.08] * 2 + [0.02] * 6, {}
    for schedule in "static", "dynamic":
        jobs, times[schedule] = simulate(Dealer(32, 8, 8, schedule), np.zeros(32, int), 50, costs)
    assert all(job.stop - job.first == 1 for _, job in jobs)
    assert times["static"] / times["dynamic"] > 3


def test_cheap_chains_regroup_into_full_packs():
    steps = np.arange(64)
    jobs, _ = simulate(Dealer(64, 2, 2, "dynamic"), steps, 10**8, [1e-8, 1e-8])
    in_packs = sum(job.work for _, job in jobs if (job.stop - job.first) % 8 == 0)
    assert in_packs > 0.99 * 64 * 10**8
