"""Enter evidence and find the part of the network that a query needs, without visiting the rest."""

from mcmc_mpi.arrays import Ints
from mcmc_mpi.bayesnet.kernels.lazy import inline, kernel
from mcmc_mpi.bayesnet.kernels.space import (
    ANCESTORS,
    APPLIED,
    CHECKED,
    EVERYTHING,
    GIVEN,
    GROUP,
    MEMBERS,
    N_APPLIED,
    N_MEMBERS,
    N_ORDER,
    N_TARGETS,
    NEEDED,
    ORDER,
    SOFT,
    STATE_BITS,
    TARGETS,
    ZERO,
    Space,
)


@kernel
def observe(space: Space, given: int) -> None:
    """Replace the evidence by the first `given` codes of the list GIVEN."""
    nodes, lists = space.nodes, space.lists
    for i in range(space.work[N_APPLIED]):
        node = nodes[lists[APPLIED, i]]
        node["state"] = node["usual"]
    for i in range(given):
        v = lists[GIVEN, i] >> STATE_BITS
        nodes[v]["state"] = lists[GIVEN, i] - (v << STATE_BITS) + SOFT
        lists[APPLIED, i] = v
    space.work[N_APPLIED] = given


@kernel
def prune(space: Space, targets: int, reach: int) -> None:
    """List the MEMBERS whose tables count, and an ORDER in which to eliminate them."""
    nodes, lists = space.nodes, space.lists
    if reach == EVERYTHING:
        members = len(nodes)
        for v in range(members):
            lists[MEMBERS, v] = v
    else:
        members = _ancestors(space, targets, reach)

    for i in range(targets):
        nodes[lists[TARGETS, i]]["slot"] = 0
    count = 0
    for i in range(members):
        v = lists[MEMBERS, i]
        if nodes[v]["state"] < 0 and nodes[v]["slot"] < 0:
            lists[ORDER, count] = (nodes[v]["rank"] << 32) + v
            count += 1
    for i in range(targets):
        nodes[lists[TARGETS, i]]["slot"] = -1

    gap = 1  # Shell sort: no allocation, and an insertion sort on the usual few nodes.
    while 9 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            key, j = lists[ORDER, i], i
            while j >= gap and lists[ORDER, j - gap] > key:
                lists[ORDER, j] = lists[ORDER, j - gap]
                j -= gap
            lists[ORDER, j] = key
        gap //= 3
    for i in range(count):
        lists[ORDER, i] &= 0xFFFFFFFF
    space.work[N_TARGETS] = targets
    space.work[N_MEMBERS] = members
    space.work[N_ORDER] = count


@inline
def _ancestors(space: Space, targets: int, reach: int) -> int:
    """Walk up through unobserved nodes, from the targets (source 0) and each piece of evidence.

    Walks that meet form a group. Groups other than the targets' are d-separated from them and
    only contribute a constant, which can be zero only if a table rules out an observed state.
    """
    nodes, lists = space.nodes, space.lists
    count = ZERO
    for source in range(space.work[N_APPLIED] + 1):
        lists[GROUP, source] = source
        lists[NEEDED, source] = source == 0 or reach == ANCESTORS
        head = count
        if source == 0:
            for i in range(targets):
                if nodes[lists[TARGETS, i]]["state"] < 0:
                    count = _visit(space, lists[TARGETS, i], source, count)
        else:
            node = nodes[lists[APPLIED, source - 1]]
            zeros = node["zeros"]
            if node["state"] >= 0:
                zeros &= 1 << (node["state"] & 31)
            if zeros and reach == CHECKED:
                lists[NEEDED, source] = 1
            count = _visit(space, lists[APPLIED, source - 1], source, count)
        while head < count:
            table = space.factors[lists[MEMBERS, head]]
            head += 1
            for i in range(table["start"], table["stop"] - 1):
                parent = ZERO + space.scopes[i]
                if nodes[parent]["state"] < 0:
                    count = _visit(space, parent, source, count)

    kept = 0
    for i in range(count):
        v = lists[MEMBERS, i]
        if lists[NEEDED, _group(lists, nodes[v]["slot"])]:
            lists[MEMBERS, kept] = v
            kept += 1
        nodes[v]["slot"] = -1
    return kept


@inline
def _visit(space: Space, v: int, source: int, count: int) -> int:
    node, lists = space.nodes[v], space.lists
    if node["slot"] < 0:
        node["slot"] = source
        lists[MEMBERS, count] = v
        return count + 1
    other = _group(lists, node["slot"])
    lists[GROUP, other] = source
    lists[NEEDED, source] |= lists[NEEDED, other]
    return count


@inline
def _group(lists: Ints, source: int) -> int:
    while lists[GROUP, source] != source:
        lists[GROUP, source] = lists[GROUP, lists[GROUP, source]]
        source = lists[GROUP, source]
    return source
