"""How well `auto`'s last round went, how long the next should be, and when fitting may end."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.evidence import importance
from mcmc_mpi.samplers.adaptation.shares import share_by_progress
from mcmc_mpi.samplers.contract import Problem
from mcmc_mpi.samplers.density.warp import MOST_WARPED
from mcmc_mpi.samplers.engine import total_scores
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Tracks, draws_a_step

_FAIR_ACCEPTANCE = 0.15  # Above it, independent draws do most of the work.
_MOST_STRETCH = 3.0  # Of a round, for a low rate.


class Fitting(Record):
    calls: float  # At the posterior itself, since the chains last found new ground,
    draws: float  # and the independent draws that they were worth.
    calm_calls: float  # Since a round last found a region that was covered thinly.
    rate: float  # Independent draws a call, in the last round.
    relearnings: int


class Pace:
    def __init__(self, problem: Problem, state: State) -> None:
        self._problem, self._d, self._ratios = problem, problem.dimensions, state[Tracks].ratios
        self.fitting, self.scores = state[Fitting], total_scores(state)[0]
        self.calls = float(self.scores.tried.sum())
        self.acceptance = float(self.scores.accepted[0] / max(1, self.scores.tried[0]))
        self._is_small = self._d <= tuning.FEW_DIMENSIONS
        # Values fix an emulator, so the draws that it needs stop growing with the parameters.
        self._size = self._d if self._d > MOST_WARPED else min(self._d, tuning.FEW_DIMENSIONS)
        self.next_calls = min(tuning.ROUND_CALLS(self._size), tuning.MOST_ROUND_CALLS)

    def _rate(self) -> float:
        """Independent draws a call."""
        if self._is_small and self.acceptance > _FAIR_ACCEPTANCE:
            # Far less noisy, and the same on heavy tails and modes.
            seen = importance(self._ratios[:, 0])
            return max(1e-9, min(draws_a_step(self.acceptance), seen.effective / seen.drawn))
        return draws_a_step(self.scores.progress.sum() / self.calls)

    def shares(self, *, learning: bool) -> Floats:
        """Of the moves. Uneven ratios make chains stick, which mean progress does not show."""
        evenness = 1.0
        if self._is_small and self.acceptance > _FAIR_ACCEPTANCE:
            evenness = self._rate() / draws_a_step(self.acceptance)
        elif not (self._is_small or learning):  # No round there shows the worst ratios.
            evenness = self.acceptance
        return share_by_progress(self.scores, learning=learning, evenness=evenness)

    def start_again(self) -> None:
        fitting = self.fitting
        fitting.draws = fitting.calls = fitting.calm_calls = fitting.rate = 0

    def has_settled(self, *, is_calm: bool, doubt: float) -> bool:
        """Count the round. True once enough have been calm, and another would not pay."""
        fitting, rate = self.fitting, self._rate()
        fitting.draws += rate * self.calls
        fitting.calls += self.calls
        fitting.calm_calls = (fitting.calm_calls + self.calls) * is_calm
        saving, fitting.rate = tuning.USUAL_ESS * (1 / max(fitting.rate, 1e-9) - 1 / rate), rate
        if fitting.calls > self.most_calls:
            return True
        is_worthwhile = rate < tuning.GOOD_RATE and saving > self.calls
        return is_calm and not is_worthwhile and self.calls_to_settle(doubt) <= 0

    @property
    def most_calls(self) -> float:
        return tuning.MOST_FITTING_CALLS(self._d) * (1 if self._d <= MOST_WARPED else 4)

    @property
    def has_a_shape(self) -> bool:
        return bool(self.fitting.draws > 3 * tuning.ENOUGH_DRAWS(self._size))

    def calls_to_settle(self, doubt: float) -> float:
        """A proposal that fits poorly, or has failed, is the likeliest to leave something out."""
        fitting, care = self.fitting, 2**self.fitting.relearnings
        rate = float(fitting.rate) or tuning.GOOD_RATE / 2
        poorness = np.clip(tuning.GOOD_RATE / rate, 1, tuning.POOREST)
        draws = care * poorness * tuning.ENOUGH_DRAWS(self._size) - fitting.draws
        calm = care * doubt * tuning.CALM_CALLS(min(self._d, tuning.FEW_DIMENSIONS))
        return min(
            float(max(draws / rate, calm - fitting.calm_calls)), self.most_calls - fitting.calls
        )

    def stretch(self, doubt: float) -> None:
        """The next round, so that it gives some independent draws and fits every curvature."""
        self.next_calls *= float(np.clip(tuning.SLOW_RATE / self._rate(), 1, _MOST_STRETCH))
        if doubt and self._d <= MOST_WARPED:
            self.next_calls = max(self.next_calls, self._d**2)

    def learning_steps(self, step: int, peaks: int) -> int:
        calls = max(self.next_calls, tuning.ROUND_GROWTH * self.fitting.calls)
        steps = self._steps_for(max(calls, tuning.CALLS_A_PEAK(self._size) * peaks))
        if (warmup := self._problem.warmup) is None:
            return steps
        steps = min(steps, max(tuning.SHORTEST_ROUND // 2, warmup // 6))
        return warmup - step if step + 1.5 * steps > warmup else steps

    def first_kept_steps(self) -> int:
        return self._steps_for(max(tuning.FIRST_KEPT_CALLS, self.fitting.calls / 2))

    def _steps_for(self, calls: float) -> int:
        return max(tuning.SHORTEST_ROUND, math.ceil(calls / self._problem.chains))
