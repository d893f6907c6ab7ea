"""Random streams: one SFC64 generator for each chain, drawn from singly or eight at a time."""

import math
from typing import Any, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Words
from mcmc_mpi.lanes.elementary import ONE, log, sincos
from mcmc_mpi.lanes.jit import inline
from mcmc_mpi.lanes.vector import Lanes, as_floats, as_words, load, sqrt, store

STREAM_WORDS = 4
LaneStreams: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]

_UNIT = np.uint64(1)
_SIGN = np.uint64(1 << 63)
_ANGLE_BITS = np.uint64((2**22 - 1) << 30)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_RADIUS_BITS = np.uint64((2**40 - 1) << 12)


def seed_streams(seed: int, chains: int) -> Words:
    """(chain, 4) generator states. A chain's stream depends on the seed and its number alone."""
    streams = np.ones((chains, STREAM_WORDS), np.uint64)
    streams[:, :3] = np.random.Philox(seed).random_raw((chains, 3))
    return streams


def keyed_generator(seed: int, *key: int) -> np.random.Generator:
    """A generator for work between rounds. Keyed, say by the step, it needs no saving."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


@inline
def key_stream(stream: Words, key: Words, step: int, rung: int, purpose: int) -> None:
    """Start a stream that depends on these alone, so that drawing ahead changes no bits.

    There is room for 2^52 steps, 1,024 rungs and 4 purposes. Each word is SplitMix64's.
    """
    count = np.uint64(step) << 12 | np.uint64(rung << 2 | purpose)
    for place in range(3):
        word = key[place] + count * _GOLDEN
        word = (word ^ (word >> 30)) * _MIXERS[0]
        word = (word ^ (word >> 27)) * _MIXERS[1]
        stream[place] = word ^ (word >> 31)
    stream[3] = _UNIT


@inline
def evenly_spread(key: Words, count: int) -> float:
    """Uniform, but any few counts in a row cover the interval evenly: the golden sequence."""
    return _as_uniform(key[0] + np.uint64(count) * _GOLDEN)


@inline
def _as_uniform(word: Any) -> float:
    return float((np.int64(word >> 12) + 0.5) * 2.0**-52)


@inline
def _sfc64(state: Any) -> Any:
    a, b, c, counter = state
    word = a + b + counter
    return word, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + word, counter + _UNIT)


@inline
def next_word(stream: Words) -> Any:
    word, state = _sfc64((stream[0], stream[1], stream[2], stream[3]))
    stream[0], stream[1], stream[2], stream[3] = state
    return word


@inline
def uniform(stream: Words) -> float:
    """Strictly between 0 and 1."""
    return _as_uniform(next_word(stream))


@inline
def below(stream: Words, limit: int) -> int:
    """A whole number from 0 to limit - 1."""
    return int(uniform(stream) * limit)


@inline
def normal_pair(stream: Words) -> tuple[float, float]:
    """Marsaglia's polar method."""
    while True:
        a, b = 2.0 * uniform(stream) - 1.0, 2.0 * uniform(stream) - 1.0
        square = a * a + b * b
        if square < 1.0:
            factor = math.sqrt(-2.0 * math.log(square) / square)
            return a * factor, b * factor


@inline
def gamma(stream: Words, shape: float) -> float:
    """Unit scale; Marsaglia and Tsang (2000)."""
    boost = uniform(stream) ** (1.0 / shape) if shape < 1.0 else 1.0
    centre = shape + (1.0 if shape < 1.0 else 0.0) - 1.0 / 3.0
    while True:
        normal = normal_pair(stream)[0]
        cube = (1.0 + normal / math.sqrt(9.0 * centre)) ** 3
        if cube > 0.0:
            bound = 0.5 * normal * normal + centre * (1.0 - cube + math.log(cube))
            if math.log(uniform(stream)) < bound:
                return float(centre * cube * boost)


@inline
def load_streams(streams: Words, block: int) -> LaneStreams:
    at = STREAM_WORDS * block
    return load(streams, at), load(streams, at + 1), load(streams, at + 2), load(streams, at + 3)


@inline
def store_streams(streams: Words, block: int, state: LaneStreams) -> None:
    for word in range(STREAM_WORDS):
        store(streams, STREAM_WORDS * block + word, state[word])


@inline
def uniform_lanes(state: LaneStreams) -> tuple[Lanes, LaneStreams]:
    word, state = _sfc64(state)
    return as_floats((word >> 12) | ONE) - (1.0 - 2.0**-53), state


@inline
def normal_lanes(state: LaneStreams) -> tuple[Lanes, Lanes, LaneStreams]:
    """Two normals from one word by Box-Muller, exactly symmetric and reaching 7.5.

    The word's top 40 bits give the radius, the next 22 an angle in one quadrant, and the last
    two the signs.
    """
    word, state = _sfc64(state)
    tail = as_floats(((word >> 12) & _RADIUS_BITS) | ONE) - (1.0 - 2.0**-41)
    turn = as_floats(((word << 28) & _ANGLE_BITS) | ONE) - (1.5 - 2.0**-23)
    sine, cosine = sincos(turn * (math.pi / 2.0))
    radius = sqrt(0.0 - log(tail))  # The factor √2 comes from turning by 45° below.
    first = as_floats(as_words(radius * (cosine + sine)) ^ (word << 63))
    second = as_floats(as_words(radius * (cosine - sine)) ^ ((word << 62) & _SIGN))
    return first, second, state
