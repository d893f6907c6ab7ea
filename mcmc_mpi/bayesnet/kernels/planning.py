"""Turn an elimination order into a junction tree, written down as the messages that it passes."""

from mcmc_mpi.bayesnet.kernels.lazy import inline, kernel
from mcmc_mpi.bayesnet.kernels.space import (
    FAN_IN,
    HOPELESS,
    MAX_SCOPE,
    MEMBERS,
    N_FACTORS,
    N_MEMBERS,
    N_ORDER,
    N_SCOPES,
    N_TARGETS,
    N_VALUES,
    ORDER,
    ROOT,
    SOFT,
    TARGETS,
    ZERO,
    Space,
)

_WINDOW = 6  # How many of a bucket's factors are compared to choose two to multiply.


@kernel
def collect(space: Space, budget: float) -> float:
    """Plan the messages toward the ROOT, a table over the targets.

    Returns the number of terms that they add up, and gives up once that exceeds the budget.
    """
    nodes, factors, lists, work = space.nodes, space.factors, space.lists, space.work
    n, count = len(nodes), work[N_ORDER]
    last_leaf = factors[2 * n - 1]
    work[N_FACTORS] = 2 * n
    work[N_SCOPES] = last_leaf["stop"]
    work[N_VALUES] = last_leaf["offset"] + last_leaf["size"]
    work[ROOT] = -1  # Meanwhile, the bucket of the factors with nothing left to eliminate.
    for i in range(count):
        nodes[lists[ORDER, i]]["place"] = i
        nodes[lists[ORDER, i]]["bucket"] = -1
    for i in range(work[N_TARGETS]):
        nodes[lists[TARGETS, i]]["place"] = count + i
    for i in range(work[N_MEMBERS]):
        v = lists[MEMBERS, i]
        for leaf in range(2 if nodes[v]["state"] == SOFT else 1):
            _file(space, v + leaf * n)

    terms = 0.0
    for i in range(count + 1):
        v = lists[ORDER, i] if i < count else -1
        head = nodes[v]["bucket"] if i < count else work[ROOT]
        waiting, tail, f = ZERO, head, head
        while f >= 0:
            waiting, tail, f = waiting + 1, f, factors[f]["next"]
        while True:
            message = work[N_FACTORS]
            step = factors[message]
            merging = waiting > FAN_IN
            if merging:
                head = _pair_up(space, head, tail)
            step["count"] = 2 if merging else waiting
            step["summed"] = -1 if merging else v
            for k in range(step["count"]):
                step["inputs"][k] = head
                head = factors[head]["next"]
            size = _shape(space, message, i == count and not merging)
            terms += size * nodes[v]["card"] if step["summed"] >= 0 else size
            if terms > budget or size >= HOPELESS:
                return terms
            _allocate(space, message, int(size))
            if not merging:
                break
            # Queueing the product behind the rest keeps the tree of products shallow.
            factors[tail]["next"], step["next"] = message, -1
            waiting, tail = waiting - 1, message
        if i < count:
            nodes[v]["bucket"] = message
            _file(space, message)
    work[ROOT] = work[N_FACTORS] - 1
    return terms


@inline
def _file(space: Space, f: int) -> None:
    """Put a factor in the bucket of the first of its nodes to be eliminated."""
    factor = space.factors[f]
    first = space.work[N_ORDER]
    for i in range(factor["start"], factor["stop"]):
        node = space.nodes[space.scopes[i]]
        if node["state"] < 0 and node["place"] < first:
            first = node["place"]
    if first < space.work[N_ORDER]:
        node = space.nodes[space.lists[ORDER, first]]
        factor["next"], node["bucket"] = node["bucket"], f
    else:
        factor["next"], space.work[ROOT] = space.work[ROOT], f


@inline
def _pair_up(space: Space, head: int, tail: int) -> int:
    """Move two factors with a small product to the front of a bucket, and return its head."""
    factors, scopes = space.factors, space.scopes
    partner = -1
    for _ in range(2):
        least, before_best, best = 1e300, -1, head
        before, f = -1, head
        for _candidate in range(_WINDOW):
            if f == tail:
                break
            size = 1.0
            for i in range(factors[f]["start"], factors[f]["stop"]):
                shared = space.nodes[scopes[i]]["state"] >= 0
                if partner >= 0:
                    for j in range(factors[partner]["start"], factors[partner]["stop"]):
                        shared |= scopes[j] == scopes[i]
                if not shared:
                    size *= space.nodes[scopes[i]]["card"]
            if size < least and f != partner:
                least, before_best, best = size, before, f
            before, f = f, factors[f]["next"]
        if before_best >= 0:
            factors[before_best]["next"], factors[best]["next"] = factors[best]["next"], head
        head = partner = best
    return head


@inline
def _shape(space: Space, message: int, is_root: bool) -> float:
    """Give a message its scope, sorted by place so that all tables vary in the same order."""
    nodes, scopes, step = space.nodes, space.scopes, space.factors[message]
    start = stop = space.work[N_SCOPES]
    size = 1.0
    if is_root:
        for i in range(space.work[N_TARGETS]):
            scopes[stop] = space.lists[TARGETS, i]
            size *= nodes[scopes[stop]]["card"]
            stop += 1
    else:
        for k in range(step["count"]):
            factor = space.factors[step["inputs"][k]]
            for i in range(factor["start"], factor["stop"]):
                v = scopes[i]
                if v == step["summed"] or nodes[v]["state"] >= 0:
                    continue
                at = stop
                while at > start and nodes[scopes[at - 1]]["place"] > nodes[v]["place"]:
                    at -= 1
                if at == start or scopes[at - 1] != v:
                    for j in range(stop, at, -1):
                        scopes[j] = scopes[j - 1]
                    scopes[at] = v
                    stop += 1
                    size *= nodes[v]["card"]
    step["start"], step["stop"] = start, stop
    space.work[N_SCOPES] = stop
    return size if stop - start < MAX_SCOPE else size + HOPELESS


@inline
def _allocate(space: Space, message: int, size: int) -> None:
    step = space.factors[message]
    step["offset"], step["size"], step["stale"] = space.work[N_VALUES], size, 1
    space.work[N_VALUES] += size
    space.work[N_FACTORS] = message + 1


@kernel
def distribute(space: Space, leaf: int) -> None:
    """Plan the messages back from the root, also to table `leaf`, and each node's belief.

    The root's reverse message has no inputs, so it is all ones unless the caller fills it.
    """
    nodes, factors, work = space.nodes, space.factors, space.work
    root, first = work[ROOT], 2 * len(nodes)
    factors[root]["reverse"] = _add(space, root)
    for message in range(root, first - 1, -1):
        step = factors[message]
        smallest = -1
        for k in range(step["count"]):
            f = step["inputs"][k]
            if f >= first or f == leaf:
                factors[f]["reverse"] = _add_onward(space, f, message, f)
                if smallest < 0 or factors[f]["size"] < factors[smallest]["size"]:
                    smallest = f
        v = step["summed"]
        if v >= 0:
            if smallest < 0 and step["count"] == FAN_IN:
                smallest = step["inputs"][0]
                factors[smallest]["reverse"] = _add_onward(space, smallest, message, smallest)
            if smallest < 0:
                nodes[v]["belief"] = _add_onward(space, len(nodes) + v, message, ZERO - 1)
            else:
                nodes[v]["belief"] = _add_belief(space, v, smallest)
    for i in range(work[N_TARGETS]):
        v = space.lists[TARGETS, i]
        nodes[v]["belief"] = _add_belief(space, v, root)


@inline
def _add(space: Space, like: int) -> int:
    """A new message over the scope of another factor."""
    message: int = space.work[N_FACTORS]
    step, model = space.factors[message], space.factors[like]
    step["start"], step["stop"], step["count"] = model["start"], model["stop"], 0
    _allocate(space, message, model["size"])
    return message


@inline
def _add_onward(space: Space, like: int, through: int, without: int) -> int:
    """A new message from all that reaches a step, except one of its inputs."""
    message = _add(space, like)
    step, source = space.factors[message], space.factors[through]
    step["inputs"][0], step["count"] = source["reverse"], 1
    for k in range(source["count"]):
        if source["inputs"][k] != without:
            step["inputs"][step["count"]] = source["inputs"][k]
            step["count"] += 1
    return message


@inline
def _add_belief(space: Space, v: int, edge: int) -> int:
    """A node's marginal, from the two messages on an edge that carries it."""
    message = _add(space, len(space.nodes) + v)
    step = space.factors[message]
    step["inputs"][0], step["inputs"][1], step["count"] = edge, space.factors[edge]["reverse"], 2
    return message
