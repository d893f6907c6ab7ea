"""Choose an elimination order greedily, by the fill-in that each node would cause."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.kernels.lazy import inline, kernel
from mcmc_mpi.bayesnet.kernels.space import (
    HOPELESS,
    MEMBERS,
    N_MEMBERS,
    N_ORDER,
    N_TARGETS,
    ORDER,
    TARGETS,
    ZERO,
    Records,
    Space,
)

VERTEX = np.dtype(
    [
        ("node", "i8"),
        ("alive", "i8"),
        ("head", "i8"),  # Its first link. Links to eliminated vertices stay in the list.
        ("length", "i8"),
        ("weight", "f8"),
        ("around", "f8"),  # The sum of its neighbours' weights.
        ("fill", "f8"),  # The sum, over pairs of neighbours not yet joined, of their product.
        ("bits", "f8"),
        ("clique_bits", "f8"),
        ("noise", "f8"),
    ]
)


@kernel
def order_greedily(
    space: Space, attempt: int, vertices: Records, links: Ints, scores: Floats
) -> float:
    """Rewrite ORDER. Returns the total size of its cliques, or -1 if `links` is too short.

    Attempts differ in their rule and in how they break ties. `links` has three zeroed rows whose
    length is a power of two: a hash set of edges, each link's end, and the next link.
    """
    nodes, lists = space.nodes, space.lists
    count = space.work[N_ORDER]
    total = count + space.work[N_TARGETS]
    for i in range(total):
        v = lists[ORDER, i] if i < count else lists[TARGETS, i - count]
        nodes[v]["place"] = i
        vertex = vertices[i]
        vertex["node"], vertex["alive"] = v, 1
        vertex["weight"] = 1.0 if attempt % 2 else nodes[v]["card"]
        vertex["bits"] = vertex["clique_bits"] = math.log2(nodes[v]["card"])
        jumble = (v * 7919 + attempt * 104729) % 65521
        vertex["noise"] = 1.0 + (jumble * jumble % 1009 / 2018 if attempt > 2 else 0.0)

    no_scores = scores[:0]
    for i in range(space.work[N_MEMBERS]):
        table = space.factors[lists[MEMBERS, i]]
        for j in range(table["start"], table["stop"]):
            for k in range(table["start"], j):
                one, other = nodes[space.scopes[j]], nodes[space.scopes[k]]
                if one["state"] >= 0 or other["state"] >= 0:
                    continue
                if not _join(vertices, links, one["place"], other["place"], no_scores, attempt):
                    return -1.0

    for i in range(2 * count):
        scores[i] = np.inf
    for i in range(count):
        _rescore(vertices, scores, i, attempt)
    terms = 0.0
    for position in range(count):
        at = 1
        while at < count:
            at = 2 * at + (scores[2 * at + 1] < scores[2 * at])
        vertex = vertices[at - count]
        lists[ORDER, position] = vertex["node"]
        if terms < HOPELESS:
            terms += 2.0 ** (vertex["clique_bits"] if vertex["clique_bits"] < 1000 else 1000.0)
        if terms < HOPELESS and not _eliminate(vertices, links, at - count, scores, attempt):
            return -1.0
        vertex["alive"] = 0
        _rescore(vertices, scores, at - count, attempt)
    return terms


@inline
def _eliminate(vertices: Records, links: Ints, i: int, scores: Floats, attempt: int) -> bool:
    vertex = vertices[i]
    link = vertex["head"]
    while link and vertex["fill"] > 0:
        later = links[2, link] if vertices[links[1, link]]["alive"] else ZERO
        while later:
            a, b = links[1, link], links[1, later]
            if vertices[b]["alive"] and not _join(vertices, links, a, b, scores, attempt):
                return False
            later = links[2, later]
        link = links[2, link]
    link = vertex["head"]
    while link:
        other = vertices[links[1, link]]
        if other["alive"]:
            other["around"] -= vertex["weight"]
            strangers = other["around"] - (vertex["around"] - other["weight"])
            other["fill"] -= vertex["weight"] * strangers
            other["clique_bits"] -= vertex["bits"]
            _rescore(vertices, scores, links[1, link], attempt)
        link = links[2, link]
    return True


@kernel
def _join(vertices: Records, links: Ints, a: int, b: int, scores: Floats, attempt: int) -> bool:
    """Add an edge unless it exists, keeping every fill up to date. False if there is no room."""
    cell = _cell(links, a, b)
    if links[0, cell]:
        return True
    if 2 * (links[1, 0] + 3) > links.shape[1]:  # Link 0 ends a list, so it can hold the count.
        return False
    links[0, cell] = _key(a, b)
    if vertices[a]["length"] > vertices[b]["length"]:
        a, b = b, a
    shared, link = 0.0, vertices[a]["head"]
    while link:
        c = links[1, link]
        if vertices[c]["alive"] and links[0, _cell(links, c, b)]:
            shared += vertices[c]["weight"]
            vertices[c]["fill"] -= vertices[a]["weight"] * vertices[b]["weight"]
            _rescore(vertices, scores, c, attempt)
        link = links[2, link]
    for _ in range(2):
        vertex, other = vertices[a], vertices[b]
        vertex["fill"] += other["weight"] * (vertex["around"] - shared)
        vertex["around"] += other["weight"]
        vertex["clique_bits"] += other["bits"]
        link = links[1, 0] = links[1, 0] + 1
        links[1, link], links[2, link] = b, vertex["head"]
        vertex["head"] = link
        vertex["length"] += 1
        a, b = b, a
    return True


@inline
def _key(a: int, b: int) -> int:
    return (a << 28) + b if a > b else (b << 28) + a


@inline
def _cell(links: Ints, a: int, b: int) -> int:
    """Where an edge is in the hash set, or would go."""
    key, mask = _key(a, b), links.shape[1] - 1
    cell: int = ((a + b) * 2654435761 + (a ^ b) * 2246822519) >> 7 & mask
    while links[0, cell] and links[0, cell] != key:
        cell = (cell + 1) & mask
    return cell


@inline
def _rescore(vertices: Records, scores: Floats, i: int, attempt: int) -> None:
    """Update a tournament tree, whose leaves are the vertices that may be eliminated."""
    count, vertex = len(scores) // 2, vertices[i]
    if i >= count:
        return
    score = vertex["fill"] + vertex["clique_bits"] / 64
    if attempt % 6 == 2:
        score = vertex["clique_bits"] + vertex["fill"] / 1024
    at = count + i
    scores[at] = score * vertex["noise"] if vertex["alive"] else np.inf
    while at > 1:
        least = scores[at] if scores[at] < scores[at ^ 1] else scores[at ^ 1]
        at >>= 1
        if scores[at] == least:
            break
        scores[at] = least
