"""The search for peaks: how many points to try and climbs to make, in warm-up and after it.

It works in the priors' own maps, whichever ones the chains have come to use.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import profiles
from mcmc_mpi.samplers.adaptation.ascent import Summit, ascend, checked, side_by_side
from mcmc_mpi.samplers.adaptation.summits import Nearness, Summits
from mcmc_mpi.samplers.adaptation.survey import Choice, Ground, Survey
from mcmc_mpi.samplers.contract import Evaluate, Problem, Values
from mcmc_mpi.samplers.density import unbounded
from mcmc_mpi.samplers.density.fences import set_fences
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.state import Record, Records, State

_FIRST_BASIS = 0.1  # Of the priors' spreads.
_NEAR_SHARE = 0.2  # Of a survey, drawn around the heaviest peak.
_HOMING = 4.0  # A climb ends this many times as far from a known peak as makes two the same.
_AS_HIGH = 3.0  # Nats.
_MOST_AT_ONCE, _LATER_AT_ONCE = 16, 3  # Climbs, in warm-up and after it.


class Effort(Record):
    draws: int
    plain_draws: int  # Those that followed the priors exactly.
    climbs: int
    calls: int  # Of both.
    tops: int  # All that were distinct, however low.
    ends: int  # The same, with those where climbs were stuck.
    last_find: int  # The calls after which the last of several round, heavy peaks was found.


class Explored(NamedTuple):
    effort: Effort
    ground: Ground
    survey: Survey
    peaks: Summits
    beads: Summits


def exploration_sizes(d: int) -> dict[str, int]:
    return {"spot": min(2_048, max(64, 2**17 // d)), "summit": min(64, max(2, 2**16 // d**2))}


class Explorer:
    def __init__(self, problem: Problem, state: State, generator: np.random.Generator) -> None:
        self._problem, self._generator, self._d = problem, generator, problem.dimensions
        self.effort, self.ground, self._survey, self.peaks, self.beads = state[Explored]
        self._is_wide = self._d <= tuning.FEW_DIMENSIONS

    def start(self, space: Records, first: Mixture, x: Floats, values: Values) -> None:
        """`first` is like the priors, or like the user's starts. Those are the first points."""
        for own, new in zip(self.ground, (space, first.means[0], first.spreads()), strict=True):
            own[:] = new
        set_fences(self.ground.space, self._problem.priors)
        once = np.sort(np.unique(x, axis=0, return_index=True)[1])
        self._survey.store(x[once], Values(*(column[once] for column in values)))

    def wave(self, evaluate: Evaluate) -> bool:
        """The next draws and climbs of warm-up. True when they are enough."""
        effort, wanted = self.effort, self._climbs_wanted() - self.effort.climbs
        affordable = math.ceil((tuning.SEARCH_CALLS(self._d) - effort.calls) / self._climb_cost())
        count = max(1 + self._is_wide, min(wanted, affordable, 2 * effort.climbs, _MOST_AT_ONCE))
        if not self._problem.has_initial:
            if not effort.draws:
                self._draw(tuning.FIRST_DRAWS(self._d), evaluate)
            elif self._is_on_a_plateau():
                self._draw(effort.draws, evaluate)
            elif self._is_wide:
                spare = self._least_calls() - effort.calls - count * self._climb_cost()
                self._draw(max(spare, count * self._draws_a_climb()), evaluate)
            if self._is_on_a_plateau():
                return False
        is_thorough = self._is_wide and not self._problem.has_initial
        if not self._climb_from_survey(
            count, evaluate, Choice.ANY if is_thorough else Choice.UNEXPLAINED
        ):
            return True
        is_early = effort.last_find and effort.calls < self._least_calls()
        return not is_early and (self._is_spent() or effort.climbs >= self._climbs_wanted())

    def go_on(self, calls: float, evaluate: Evaluate) -> None:
        """For about so many calls. A point that stands out gets its climb even beyond them."""
        effort, end = self.effort, self.effort.calls + calls
        while not self._problem.has_initial and (left := end - effort.calls) > tuning.DRAWS_A_CLIMB:
            self._draw(left / 2 if left > 2 * self._climb_cost() else left, evaluate)
            count = int(np.clip((end - effort.calls) / self._climb_cost(), 0, _LATER_AT_ONCE))
            self._climb_from_survey(max(1, count), evaluate, Choice.ANY if count else Choice.ODD)

    def heavy(self) -> list[Summit]:
        """The peaks that may hold a share of the mass."""
        peaks = self.peaks.all()
        return [one for one in peaks if one.log_mass > peaks[0].log_mass - tuning.LIGHT]

    def _least_calls(self) -> float:
        """Where there are several modes, there are often narrower ones too."""
        if not self._is_wide or self._problem.has_initial:
            return 0
        least, last_find = tuning.LEAST_SEARCH_CALLS(self._d), float(self.effort.last_find)
        if last_find:
            several = max(tuning.PATIENCE * last_find, least * len(self.heavy()))
            least = min(several, tuning.PATIENCE * tuning.SEARCH_CALLS(self._d))
        return least

    def calls_left(self) -> float:
        """Roughly, in warm-up."""
        climbs, calls = max(self._climbs_wanted() - self.effort.climbs, 0), self.effort.calls
        least = self._least_calls() - calls
        wanted = climbs * (self._climb_cost() + self._draws_a_climb())
        return max(0, least, min(tuning.SEARCH_CALLS(self._d) - calls, wanted))

    @property
    def is_rugged(self) -> bool:
        """Whether the calls ran out on many climbs, of which few reached the greatest height."""
        peaks = self.peaks.listings[self.peaks.listings.hits > 0]
        hits = peaks.hits[peaks.height > peaks.height.max(initial=-math.inf) - _AS_HIGH].sum()
        climbs = self.effort.climbs
        is_rare = climbs >= tuning.RUGGED_CLIMBS and hits < tuning.AGREEING_SHARE * climbs
        # With many parameters, chains cannot make up for a climb that was stuck, as on a kink.
        is_stuck = not (self._is_wide or peaks.is_top.any())
        return bool(not hits or is_stuck or (self._is_spent() and is_rare))

    def trace(self, x: Floats, weights: Floats, level: float, evaluate: Evaluate) -> int:
        """Follow the profiles from these draws, and climb where one rises. Gives its calls."""
        calls = self.effort.calls
        edges = profiles.edges(unbounded.to_unbounded(self.ground.space, x)[0], weights)
        heights_at = functools.partial(self._heights_at, evaluate)
        strings = profiles.trace(edges, level, self._limits(), heights_at)
        for bead in (bead for string in strings for bead in string):
            self.beads.enter(bead, slack=0)
        self._climb([hump for string in strings if (hump := profiles.hump(string))], evaluate)
        # They say nothing of what a climb from afar costs.
        spent, self.effort.calls = self.effort.calls - calls, calls
        return spent

    def climb_from(self, x: Floats, log_density: float, others: Floats, evaluate: Evaluate) -> None:
        """From a point that the chains came upon, among (n, d) others that give its scale."""
        z, log_jacobian = unbounded.to_unbounded(self.ground.space, np.vstack([x, others]))
        calls, basis = self.effort.calls, np.diag(_FIRST_BASIS * z[1:].std(axis=0) + 1e-300)
        self._climb([Summit(z[0], log_density + log_jacobian[0], basis)], evaluate)
        self.effort.calls = calls

    def _climb_cost(self) -> float:
        effort = self.effort
        return (effort.calls - effort.draws + 1) / effort.climbs if effort.climbs else 40 * self._d

    def _draws_a_climb(self) -> float:
        """In few dimensions, draws are the way to find narrow peaks on rough ground."""
        return tuning.DRAWS_A_CLIMB * max(1, min(self.effort.ends, 16) / self._d**2)

    def _climbs_wanted(self) -> int:
        # Cheap climbs that end apart show rough ground, and dear ones a ridge or a funnel.
        is_cheap = self._climb_cost() < tuning.CHEAP_CLIMB(self._d)
        tops = int(self.effort.ends if is_cheap else self.effort.tops)
        if not self._is_wide:  # Climbs are dear there, and go only where a normal does not explain.
            return 2 * len(self.heavy())
        return max(tuning.FEWEST_CLIMBS, tuning.CLIMBS_A_PEAK * (tops - 1) + 1)

    def _is_spent(self) -> bool:
        return bool(self.effort.calls > tuning.SEARCH_CALLS(self._d))

    def _is_on_a_plateau(self) -> bool:
        """With no way up so far, and not yet enough draws to give up finding one."""
        plateau = self._survey.plateau()
        return (
            plateau is not None
            and self.effort.draws < tuning.PLATEAU_DRAWS[plateau < tuning.SENTINEL]
        )

    def _draw(self, count: float, evaluate: Evaluate) -> None:
        priors, peaks = self._problem.priors, self.peaks.all()
        count = min(count, len(self._survey.x))
        near = int(_NEAR_SHARE * count) if peaks else 0
        half = math.ceil((count - near) / 2)
        x = self.ground.draws(priors, half, self._generator)
        if near:
            x = np.vstack([x, self.ground.around(priors, peaks[0], near, self._generator)])
            if self.effort.climbs <= 2:
                x = np.vstack([x, self.ground.ends(priors, peaks[0])])
        self._survey.store(x, evaluate(x), len(x) - 2 * half)
        self.effort.draws += len(x)
        self.effort.plain_draws += half
        self.effort.calls += len(x)

    def _climb_from_survey(self, count: int, evaluate: Evaluate, choice: Choice) -> bool:
        """False if no point was left to start from."""
        effort, basis = self.effort, np.diag(_FIRST_BASIS * self.ground.spreads)
        taken = self._survey.take(self.ground.space, self.peaks.all(), count, choice)
        new = self._climb([Summit(*one, basis) for one in taken], evaluate)
        effort.climbs, effort.ends = effort.climbs + len(taken), effort.ends + len(new)
        tops, heavy = [one for one in new if one.is_top], self.heavy()
        effort.tops += len(tops)
        # A curved ridge has many tops too, but they are dear and fall away from their normals.
        if len(heavy) > 1 and self._climb_cost() < 2 * tuning.CHEAP_CLIMB(self._d):
            tops = [one for one in tops if one.log_mass >= heavy[-1].log_mass]
            found = side_by_side(
                [*map(checked, tops)], functools.partial(self._heights_at, evaluate)
            )
            if any(np.array_equal(a.basis, b.basis) for a, b in zip(tops, found, strict=True)):
                effort.last_find = effort.calls
        return bool(taken)

    def _climb(self, starts: list[Summit], evaluate: Evaluate) -> list[Summit]:
        """Returns the ends that are new."""
        tops, limits = Nearness([one for one in self.peaks.all() if one.is_top]), self._limits()

        def is_known(z: Floats, height: float) -> bool:
            return tops.same_as(z, height, _HOMING) is not None

        ascents = [ascend(one, limits, tuning.CLIMB_CALLS(self._d), is_known) for one in starts]
        summits = side_by_side(ascents, functools.partial(self._heights_at, evaluate))
        return [one for one in summits if self.peaks.enter(one, 1 if one.is_top else _HOMING)]

    def _heights_at(self, evaluate: Evaluate, z: Floats, origins: Floats) -> Floats:
        x, log_jacobian = unbounded.from_unbounded(self.ground.space, z, origins)
        values = evaluate(x)
        self.effort.calls += len(x)
        found = values.log_prior + values.log_likelihood + log_jacobian
        return np.where(found < math.inf, found, -math.inf)

    def _limits(self) -> Floats:
        """Of a climb's steps."""
        priors, (space, _, spreads) = self._problem.priors, self.ground
        if self._problem.has_initial:  # The user may know that the model fails further out.
            return np.full(self._d, math.inf)
        plain = np.where(priors.proper, priors.widths(), math.inf)
        return np.where(space.kind == unbounded.IDENTITY, plain, np.maximum(spreads, 1))
