"""What a move is: a `NamedTuple` of its settings and arrays, with methods that are compiled.

`propose(turn)` fills in `turn.trial` and returns the logarithm of the Hastings correction,
q(z | trial) / q(trial | z). -inf rejects it without a call of the model. A move may also have:

`log_base(rung, z, scratch)`: a density under which its proposals are reversible. They are then
accepted on the ratio of target to base, and need no correction.

`learn(turn, accepted)`: called after each decision, before the chain moves.

`needs = NOTHING`, without an annotation, as in `independent`: how much of the chain it reads, which
decides how far ahead its calls can be made. Its sampler should then say `works_ahead = True`.

The methods allocate nothing, and only `learn` changes any array but those of the turn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba.extending import overload

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.lanes.jit import INLINE_OPTIONS, inline

# The present point; the point at which the block of steps began; or none.
POINT, BLOCK_START, NOTHING = range(3)


class Turn(NamedTuple):
    """One proposal, for one rung of one chain. z is x, unless the recipe's space maps it."""

    chain: int  # Its row in the move's own arrays.
    rung: int
    setting: float  # Of the option that was drawn, such as a step size.
    block: int  # The steps in a row that this option takes.
    stream: Words  # Random numbers for this proposal alone,
    block_stream: Words  # and the same ones for each proposal of the block.
    z: Floats
    trial: Floats
    # No chain leaps absurdly far from here, or from absurdly far. It starts as a copy of z, and
    # a move that does not need the present point sets it to one that does not depend on that.
    origin: Floats
    scratch: Floats  # d + `tables.SPARE_SCRATCH` numbers.


def _no_base(move: Any, rung: int, z: Floats, scratch: Floats) -> float:
    return 0.0


def _no_learning(move: Any, turn: Turn, accepted: bool) -> None:
    pass


def _by_number(method: str, default: Any = None) -> Callable[..., Any]:
    """For kernels: calls that method of one of a tuple of moves, whose types may differ."""

    def call(moves: Any, number: int, arguments: Any) -> Any:
        raise TypeError("only a kernel can call a move by its number")

    def choose(moves: Any, number: Any, arguments: Any) -> Any:
        first = inline(getattr(moves[0].instance_class, method, default))

        def only(moves: Any, number: Any, arguments: Any) -> Any:
            return first(moves[0], *arguments)

        def first_or_later(moves: Any, number: Any, arguments: Any) -> Any:
            if number == 0:
                return first(moves[0], *arguments)
            return call(moves[1:], number - 1, arguments)

        return only if len(moves) == 1 else first_or_later

    overload(call, jit_options=INLINE_OPTIONS, strict=False)(choose)
    return call


propose = _by_number("propose")
log_base = _by_number("log_base", _no_base)
learn = _by_number("learn", _no_learning)
