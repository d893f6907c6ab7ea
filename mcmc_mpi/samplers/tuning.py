"""The numbers that shape warm-up, each with its reason. None can make a kernel inexact.

d is the number of parameters. The limits of the checks stand with the checks, and the numbers
inside one fit or one move stand there.
"""

from typing import NamedTuple


class Linear(NamedTuple):
    """A number that grows with the parameters."""

    base: float
    each: float

    def __call__(self, d: int) -> float:
        return self.base + self.each * d


# Every sampler

FAR_BELOW = Linear(30, 5)  # Nats under the best chain at which another holds no posterior mass.

# Moves on a mixture

LOCAL_SIZES = 0.75, 0.5, 0.3, 0.17, 0.09, 0.04, 0.012, 0.002  # Down to a poor fit's finest detail.
# The least share of independent draws, which give the evidence, and then of each local size.
# Those free a chain that is stuck where the mixture is thin.
LEAST_SHARES = 0.1, 0.03, 0.03, 0.02, 0.01, 0.01, 0.005, 0.005, 0.005
TRAINING_BONUS = 2.0  # An independent draw in warm-up also trains the mixture,
EVIDENCE_BONUS = 1.2  # and one after it sharpens the evidence.
GREED = 3  # Shares go by this power of the progress, which favours the best without trusting it.
CALLS_AT_ONCE = 128  # That the chains should offer: twice 64 ranks, so uneven calls balance.
LONGEST_BLOCK = 4  # Longer blocks of local steps explore too little.
BLOCK_LOSS = 0.05  # The share of the progress that blocks may cost.
# For kept draws, and while a mixture is learned, when it must find what it has missed:
WIDE_SHARE = 0.06, 0.12  # Of the components with heavy tails.
EMULATOR_SHARES = (0.02, 0.97), (0.25, 0.9)  # The least and the most.
CAUTION = (0.06, 0.2), (0.2, 0.4)  # The share of its draws that reach further, at these errors:
GOOD_ERROR, POOR_ERROR = 0.15, 0.5  # Nats. Nine and seven in ten proposals then pass.
LOST_SHARES = (0.015, 0.1), (0.07, 0.15)  # For peaks that the fits leave out, and again for gaps.
EVENNESS = 0.1, 0.3  # How far small components are favoured.

# The rounds of `auto`

ROUND_CALLS = Linear(100, 30)  # About what refitting a component needs,
MOST_ROUND_CALLS = 3_072  # up to what a round's trail holds.
SHORTEST_ROUND = 8  # Steps. Ranks wait for each other at the end of a round.
ROUND_GROWTH = 0.35  # A round's least share of the calls since annealing, so that fits stay few.
ROUNDS_REMEMBERED = 8  # Older proposals were too poor to add much.
# Annealing that outruns slow chains strands them on a ridge, far from the posterior. So:
ANNEALING_SAMPLE = Linear(40, 10)  # Independent draws that a cooling step should leave,
OVERLAPS = 0.2, 0.6  # within these shares of the sample.
SLOW_RATE = 0.1  # Independent draws a call, under which rounds are stretched.
ENOUGH_DRAWS = Linear(100, 20)  # Independent ones, to fit a posterior that a mixture suits.
GOOD_RATE = 0.5  # Independent draws a call in warm-up, that leave little to gain.
NEARLY_NORMAL = 0.45  # Nats of error in a normal, within which no profiles are traced.
SURPRISING_SHARE = 0.004  # Of the mass, found where the proposal is thin, that calls for more.
LOST_MASS = 0.0015  # The same, of peaks and beads.
NEW_GROUND, MOST_TRACES = 0.01, 8  # The same, for profiles to be traced again later.
SAFE_DOUBT = 0.01
CALM_CALLS = Linear(400, 100)  # Without such a find, where the emulator is poor.
CALLS_A_PEAK = Linear(40, 15)
POOREST = 4  # The most by which a low rate multiplies the draws needed.
USUAL_ESS = 4_000  # A round must save its own calls in a run of this length.
MOST_FITTING_CALLS = Linear(16_000, 700)  # After these, more fitting has not been seen to help.
FIRST_KEPT_CALLS = 2_500  # Later kept rounds double.
MOST_RELEARNINGS, MOST_WELCOMES = 3, 6
MOST_ROUNDS = 400  # Annealing across all the range of a float takes fewer.
MANY_DIMENSIONS = 12  # Beyond these, values teach a Gaussian faster than draws do.
POOR_ACCEPTANCE = 0.1  # Under this they may do so in few dimensions too.
NEARLY_EXACT = 0.5  # Nats of error within which a quadratic replaces annealing.

# The search for peaks

FIRST_DRAWS = Linear(30, 6)  # From the priors, before the first climbs.
LEAST_SEARCH_CALLS = Linear(900, 130)  # In warm-up. What the climbs leave goes to draws.
PLATEAU_DRAWS = 2_000, 100_000  # While all give one value: an ordinary one, or one under
SENTINEL = -500.0  # this, which stands for "impossible".
DRAWS_A_CLIMB = 64  # Later on.
AGREEING_CLIMBS = 3  # Also the least that climb at once.
FEWEST_CLIMBS = 6
CLIMBS_A_PEAK = 6  # Fewer leave the next peak likely to be new (Boender and Rinnooy Kan, 1987).
CLIMB_CALLS = Linear(0, 1_000)  # The most for one.
CHEAP_CLIMB = Linear(0, 50)
SEARCH_CALLS = Linear(15_000, 2_700)  # After these the landscape counts as rugged, and is annealed.
RUGGED_CLIMBS = 30  # Fewer, long climbs that end apart are on one thin ridge.
TOO_LIGHT = 12.0  # Nats of mass under the heaviest peak, at which another is of no interest.
LIGHT = 6.0  # The same, where minding it would set kept draws aside.
THIN = 2.0  # Nats by which a peak's ratio to the proposal exceeds the usual, if that lacks it.
MISSED = 5.0  # The same, for kept draws to be set aside.
SEARCH_SHARE = 0.07  # Of the calls after warm-up,
FULL_SHARE_CALLS = 50_000  # up to these. The search then grows with their square root.

# The scouts of `tempering`

SEARCH_DIMENSIONS = 20  # In more, draws from the priors hardly ever fall on another slope.
SEARCH_AFTER = Linear(100, 20)  # Independent draws, by which the known modes have a shape.
SCOUTS = 16, 256  # The least and the most that climb at once. Between those, one for each chain.
SCOUT_CALLS = Linear(32, 11)  # The least for a scout, which bring it near its peak.
OUTSIDE = Linear(25, 3)  # The squared distance beyond which a component has no mass.
UNCOVERED = 7.0  # Nats by which a new peak's ratio to the mixture exceeds that of the chains.
TOO_LOW = 3.0  # Nats under the chains' usual density, at which a peak is of no interest.
VALLEY = 8.0  # Nats under that density, somewhere between two separate modes.
PATIENCE = 3  # Fruitless searches in a row that end it, once there are several modes.
MOST_SEARCHES = 10

# The ladder of `tempering`

RUNG_OVERLAP = 0.45  # The share of a rung's sample that serves the next. About half of swaps pass.
REFUSED_SWAPS = 0.5  # Gives the most round trips for a call.
WORST_REFUSED = 0.7, 0.85  # At which rungs are respaced in warm-up, and after it.
GROWTH_CALLS = Linear(150, 30)  # For each new rung: enough for a rough fit.
GROWTH_RATE = 0.2  # Independent draws a step, under which those calls are stretched.
MOST_GROWTH_ROUNDS = 600
LADDER_CALLS = Linear(600, 60)  # On each rung, in the first round of the whole ladder,
LADDER_STEPS = Linear(30, 6)  # in at least so many steps, so that states travel along it.
LADDER_GROWTH = 1.15  # Of a round in warm-up. Later ones double.
LADDER_SCOUTS = 64
SEARCH_ROUNDS = 4, 7  # With up to 5 parameters, and with more, where basins are harder to hit.
CALM_ROUNDS = 2  # Without a new mode, a new spacing or a drift, which end warm-up.
MOST_LADDER_ROUNDS = 20

# The archive of `dream`

ARCHIVE_ROUNDS = 8  # It then holds about the later half of the run.
OPENING_STEPS = Linear(0, 20)  # Of nudges alone, in which each chain climbs its own mode.
MOST_DREAM_STEPS = Linear(20_000, 2_000)
DREAM_GROWTH = 1.02, 1.1, 1.2  # Of a round while the chains climb, in later warm-up, and after it.
JUMP_SHARES = 0.82, 0.1, 0.08  # Of evolution, leaps and snooker jumps, as they were published.
NUDGE_SHARES = 0.15, 0.02  # In warm-up, where they learn their sizes, and after it.
ALIKE = 0.25  # The archive's halves agree when their quantiles do within this share of the width.
