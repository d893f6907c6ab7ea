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
# For kept draws, and while a proposal is learned, when it must find what it has missed:
WIDE_SHARE = 0.06, 0.12  # Of the components with heavy tails.
EVENNESS = 0.1, 0.3  # How far small components are favoured.
EMULATOR_SHARES = (0.02, 0.97), (0.25, 0.9)  # The least and the most, whatever it has earned.
LOST_SHARES = (0.015, 0.1), (0.07, 0.15)  # For peaks that the fits leave out, and again for gaps.
CAUTION = (0.05, 0.17), (0.2, 0.4)  # The share of an emulator's draws that reach further, at:
GOOD_ERROR, POOR_ERROR = 0.15, 0.5  # Nats. Nine and seven in ten proposals then pass.

# The rounds of `auto`

# In more, draws from the priors hardly ever fall on another slope, profiles cost too many calls,
# and some ratios of posterior to proposal are always large.
FEW_DIMENSIONS = 20
ROUND_CALLS = Linear(70, 30)  # About what refitting an emulator needs.
CALLS_A_PEAK = Linear(40, 15)  # The same for a mixture's component.
MOST_ROUND_CALLS = 3_072  # That a round's trail holds, unless an emulator needs more.
SHORTEST_ROUND = 8  # Steps. Ranks wait for each other at the end of a round.
ROUND_GROWTH = 0.35  # A round's least share of the calls for fitting, so that fits stay few.
ROUNDS_REMEMBERED = 8  # Older proposals were too poor to add much.
# Annealing that outruns slow chains strands them on a ridge, far from the posterior. So:
ANNEALING_SAMPLE = Linear(40, 10)  # Independent draws that a cooling step should leave,
OVERLAPS = 0.2, 0.6  # within these shares of the sample.
SLOW_RATE = 0.1  # Independent draws a call, under which rounds are stretched.
GOOD_RATE = 0.6  # Those that leave little to gain.
ENOUGH_DRAWS = Linear(100, 20)  # Independent ones, by which a good proposal has proved itself.
POOREST = 4  # The most by which a low rate multiplies those.
USUAL_ESS = 4_000  # A round must save its own calls in a run of this length.
MOST_FITTING_CALLS = Linear(16_000, 700)  # After these, more fitting has seldom helped.
HOPELESS_ACCEPTANCE = 0.03  # Of independent draws, after all those calls.
MOST_ROUNDS = 400  # Annealing across all the range of a float takes fewer.
FIRST_KEPT_CALLS = 2_500  # Most short runs end sooner. Later kept rounds double.
MOST_RELEARNINGS, MOST_WELCOMES = 3, 6  # For thin coverage, and in all, new peaks included.

# Tails and lobes. The shares of the mass are well under the 1% beyond a reported quantile.

SURPRISING_SHARE = 0.004  # Found where the proposal is thin, it calls for another round.
THIN_SHARE = 0.05  # Among kept draws, it calls for learning again.
MOST_PROBES = 4  # Climbs from such places. Each may restart the fitting.
LOST_MASS = 0.0015  # In a profile's beads, it too calls for another round.
CALM_CALLS = Linear(400, 100)  # Without either, where the emulator is poor.
NEARLY_NORMAL = 0.45  # Nats from a quadratic, within which no profiles are traced.
NEW_GROUND, MOST_TRACES = 0.01, 8  # Beyond so much lost mass there may be more.
UNREACHED = 0.03  # So much, as warm-up ends, bars convergence.
MOST_TRACE_CALLS = 60_000  # With 20 parameters, each trace takes a third of these.

# The search for peaks

FIRST_DRAWS = Linear(30, 6)  # From the priors, so that the first climbs start fairly high.
LEAST_SEARCH_CALLS = Linear(950, 100)  # What the climbs leave of these goes to draws,
DRAWS_A_CLIMB = 64  # and later waves draw so many.
SEARCH_CALLS = Linear(15_000, 2_700)  # The most in warm-up: about a hundred climbs.
PLATEAU_DRAWS = 2_000, 100_000  # While all give one value: an ordinary one, or one under
SENTINEL = -50.0  # this, which stands for "impossible".
FEWEST_CLIMBS = 5  # They miss a basin with half of the starts once in 32 times.
CLIMBS_A_PEAK = 6  # Fewer leave the next peak likely to be new (Boender and Rinnooy Kan, 1987).
PATIENCE = 3.0  # The search for modes goes on to so many times the calls of its last find.
CLIMB_CALLS = Linear(0, 1_000)  # The most for one: enough for a thin, curved ridge.
CHEAP_CLIMB = Linear(0, 50)  # About a dozen iterations.
AGREEING_SHARE = 0.25  # Of the climbs. If fewer reach the greatest height, annealing may do better,
RUGGED_CLIMBS = 30  # unless there were under so many. Long climbs that end apart are on one ridge.
TOO_LIGHT = 12.0  # Nats of mass under the heaviest peak, at which another is of no interest.
THIN = 2.0  # Nats by which a peak's ratio to the proposal exceeds the usual, if that lacks it.
LIGHT, MISSED = 6.0, 5.0  # The same two, where minding the peak would set kept draws aside.
SEARCH_SHARE = 0.05  # Of the calls after warm-up,
FULL_SHARE_CALLS = 50_000  # up to these. It then grows with their root, to spare quick models.
OUTSIDE = Linear(25, 3)  # The squared distance beyond which a component has no mass.

# The scouts of `tempering`

MOST_SCOUTS = 256  # Up to these, one for each chain.
SCOUT_CALLS = Linear(32, 11)  # The least for a scout, which bring it near its peak.
UNCOVERED = 7.0  # Nats by which a new peak's ratio to the mixture exceeds that of the chains.
TOO_LOW = 3.0  # Nats under the chains' usual density, at which a peak is of no interest.
VALLEY = 8.0  # Nats under that density, somewhere between two separate modes.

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
