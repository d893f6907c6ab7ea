"""Track which messages are out of date, so that only those are recomputed."""

from mcmc_mpi.arrays import Ints
from mcmc_mpi.bayesnet.kernels.lazy import kernel
from mcmc_mpi.bayesnet.kernels.space import Records


@kernel
def schedule(factors: Records, wanted: Ints, steps: Ints) -> int:
    """List the stale messages that the wanted ones need, inputs first, and mark them fresh."""
    count = 0
    for message in wanted:
        top = len(steps)  # The search's stack grows down from the end of the same array.
        if factors[message]["stale"]:
            top -= 1
            steps[top] = message
        while top < len(steps):
            step = factors[steps[top]]
            for k in range(step["count"]):
                if factors[step["inputs"][k]]["stale"]:
                    top -= 1
                    steps[top] = step["inputs"][k]
                    break
            else:
                step["stale"] = 0
                steps[count] = steps[top]
                count += 1
                top += 1
    return count


@kernel
def invalidate(factors: Records, changed: int, starts: Ints, users: Ints, stack: Ints) -> None:
    """Mark what depends on a factor as stale. Factor f feeds users[starts[f]:starts[f + 1]]."""
    stack[0], top = changed, 1
    while top:
        top -= 1
        f = stack[top]
        for i in range(starts[f], starts[f + 1]):
            if not factors[users[i]]["stale"]:
                factors[users[i]]["stale"] = 1
                stack[top] = users[i]
                top += 1
