"""Where a rank's jobs run. A thread leaves its main thread free for messages."""

import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Protocol, TypeAlias

Message: TypeAlias = bytes | bytearray


class Runner(Protocol):
    def start(self, order: Message) -> None: ...

    def poll(self, timeout: float) -> Message | None:
        """The reply, if it comes in time."""

    def close(self) -> None:
        """Drop any job under way."""


class InlineRunner:
    """Works within `poll`, in the caller's own thread."""

    def __init__(self, work: Callable[[Message], Message]) -> None:
        self._work = work
        self._order: Message = b""

    def start(self, order: Message) -> None:
        self._order = order

    def poll(self, timeout: float) -> Message | None:
        return self._work(self._order)

    def close(self) -> None:
        pass


class ThreadRunner:
    def __init__(self, work: Callable[[Message], Message]) -> None:
        self._orders: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Message | BaseException] = queue.SimpleQueue()
        run = contextvars.copy_context().run  # Carries the user's np.errstate.
        self.thread = threading.Thread(target=run, args=(self._serve, work), daemon=True)
        self.thread.start()

    def _serve(self, work: Callable[[Message], Message]) -> None:
        while (order := self._orders.get()) is not None:
            try:
                self._replies.put(work(order))
            except BaseException as error:
                self._replies.put(error)

    def start(self, order: Message) -> None:
        self._orders.put(order)

    def poll(self, timeout: float) -> Message | None:
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def close(self) -> None:
        """A thread cannot be killed: one that is deep in a job is left behind."""
        self._orders.put(None)
        self.thread.join(0.5)
