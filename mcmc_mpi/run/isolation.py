"""The ways to give a model a process of its own, best first, and when each one is sound."""

import contextlib
import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.model import compiled
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel import launcher
from mcmc_mpi.parallel.forking import obstacle_to_forking
from mcmc_mpi.parallel.keeper import Keeper
from mcmc_mpi.parallel.shared_data import SharedData
from mcmc_mpi.processes import memory_file
from mcmc_mpi.run import worker
from mcmc_mpi.run.worker import Setup


class Route(NamedTuple):
    keeper: Keeper
    setup: IO[bytes]
    data: IO[bytes] | None
    is_copy: bool
    self_contained: bool  # Whether it uses nothing that a script may have set up elsewhere.


def is_linked(model: Model, timeout: object) -> bool:
    """A time-out must know which call hangs, and only Python calls are numbered."""
    return timeout is None and not model.isolate and compiled.can_link(model)


class Isolation:
    """Made before the ranks connect, since no process may fork once MPI has started."""

    def __init__(self, model: Model, options: Mapping[str, Any], folder: str) -> None:
        self._model, self._folder = model, folder
        self.reasons: list[str] = []  # Why each way so far was no good.
        self._early: Keeper | None = None
        self._cleanup = contextlib.ExitStack()
        may_isolate = isinstance(model, Model) and model.isolate is not False
        if launcher.is_launched() and may_isolate and not is_linked(model, options.get("timeout")):
            self._early = self._fork(None)

    @property
    def forked_early(self) -> bool:
        """The model's process then lacks the data, which is loaded later."""
        return self._early is not None

    def _fork(self, data: Arrays | None) -> Keeper | None:
        if obstacle := obstacle_to_forking():
            if not self.reasons:  # The first obstacle is the cause. MPI has started since.
                self.reasons.append(f"it cannot be forked, as {obstacle}")
            return None
        keeper = Keeper.forked(functools.partial(worker.live, model=self._model, data=data))
        self._cleanup.callback(keeper.close)
        return keeper

    def routes(self, setup: Setup, data: SharedData | Arrays | None, keen: bool) -> Iterator[Route]:
        """`keen` allows running the model's file a second time, with whatever that sets off."""
        shared, own = (data, None) if isinstance(data, SharedData) else (None, data)
        if keeper := self._early or self._fork(own):
            yield self._route(keeper, setup, shared, lambda _: True)
            return
        if own is not None:
            shared = SharedData.holding(dict(own))
        from mcmc_mpi.model import copying

        for write in copying.writers(self._model, self._folder, keen=keen):
            try:
                route = self._route(None, setup, shared, write)
            except Exception as error:  # Pickling runs the user's code, and fails in any way.
                self.reasons.append(f"it cannot be copied: {error}")
            else:
                yield route

    def _route(
        self,
        keeper: Keeper | None,
        setup: Setup,
        data: SharedData | None,
        write_model: Callable[[IO[bytes]], bool],
    ) -> Route:
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(memory_file())
            pickle.dump(dataclasses.replace(setup, data=data.shapes if data else None), file)
            self_contained, is_copy = write_model(file), keeper is None
            if self._model.noisy and not self_contained:
                raise ValueError("it uses libraries, and a noisy copy cannot be checked")
            if keeper is None:
                keeper = Keeper.fresh(f"{worker.__name__}:live")
                undo.callback(keeper.close)
            self._cleanup.push(undo.pop_all())
        return Route(keeper, file, data.file if data else None, is_copy, self_contained)

    def close(self) -> None:
        self._cleanup.close()
