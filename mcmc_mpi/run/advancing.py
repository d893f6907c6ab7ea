"""Brings all chains to one step: whole, or for a slow model call by call. Both give the same."""

from mcmc_mpi.run.calls import Caller
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.jobs import Purpose
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.samplers.contract import Sampler


class Advancer:
    def __init__(
        self, sampler: Sampler, ledger: Ledger, dispatcher: Dispatcher, caller: Caller
    ) -> None:
        self._sampler, self._ledger = sampler, ledger
        self._dispatcher, self._caller = dispatcher, caller
        self._has_dealt_chains = False

    def advance(self, goal: int) -> None:
        """Either way ends early if the other has become the better one."""
        while self._ledger.steps.min() < goal:
            (self._deal_calls if self._calls_are_better() else self._deal_chains)(goal)

    def _calls_are_better(self) -> bool:
        slow = self._dispatcher.slowness() > 1
        return self._sampler.asks_for_calls and (slow or self._caller.unsaved.can_recall)

    def _deal_calls(self, goal: int) -> None:
        from mcmc_mpi.run.lookahead import Lookahead  # `mh` and `ram` never load the driver.

        caller = self._caller
        ahead = Lookahead(self._sampler, self._ledger, self._dispatcher, caller.unsaved, goal)
        caller.serve(ahead, Purpose.SAMPLER, derived=True)
        caller.unsaved.settle()
        self._dispatcher.publish()

    def _deal_chains(self, goal: int) -> None:
        dispatcher, caller = self._dispatcher, self._caller
        if not self._has_dealt_chains and dispatcher.pace.work:
            dispatcher.dealer.expect(dispatcher.pace.per_step)
        self._has_dealt_chains = True
        until = self._calls_are_better
        dispatcher.advance_chains(goal, reject=caller.reject, tick=caller.tick, until=until)
