"""Where a rank's jobs run. A thread or a child leaves its main thread free for messages."""

import contextlib
import contextvars
import faulthandler
import os
import queue
import signal
import subprocess
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection, Pipe
from typing import Protocol, TypeAlias

import psutil

from mcmc_mpi.errors import RunError
from mcmc_mpi.parallel import launcher

Message: TypeAlias = bytes | bytearray
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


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


class ChildDied(RunError):
    def __init__(self, returncode: int) -> None:
        cause = f"exited with status {returncode}"
        if returncode < 0:
            cause = f"was killed by signal {-returncode} ({signal.strsignal(-returncode)})"
        super().__init__(f"The process that evaluates the model {cause}.")
        self.returncode = returncode


class ChildRunner:
    """A forked child, which can be killed and has its own GIL. It never calls MPI.

    The child leads its own process group, which the programs that it starts inherit. A small
    guardian kills that group when this rank ends, even by `kill -9`.
    """

    def __init__(self, work: Callable[[Message], Message]) -> None:
        self._connection, theirs = Pipe()
        launcher.flush_output()  # The child would print it again.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Our threads hold no locks now.
            self._pid = os.fork()
        if self._pid == 0:
            self._connection.close()
            _serve_in_child(work, theirs)
        theirs.close()
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", 'trap "" INT TERM USR1; read _; kill -9 "-$0"', str(self._pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._returncode: int | None = None

    def start(self, order: Message) -> None:
        with contextlib.suppress(OSError):  # `poll` reports a dead child.
            self._connection.send_bytes(order)

    def poll(self, timeout: float) -> Message | None:
        try:
            if self._connection.poll(timeout):
                return self._connection.recv_bytes()
        except (EOFError, OSError):
            self._reap(0)
        # A dead child's own forks may hold the pipe open.
        if self._reap(os.WNOHANG) is None:
            return None
        raise ChildDied(self._returncode or 0)

    def _reap(self, flags: int) -> int | None:
        if self._returncode is None:
            pid, status = os.waitpid(self._pid, flags)
            self._returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self._returncode

    def close(self) -> None:
        if self._returncode is None:
            # Some programs leave the group, as another mpiexec's ranks do. The child dies first,
            # so that it never takes their deaths for results.
            child = psutil.Process(self._pid)
            kill_all([child, *child.children(recursive=True)])
        self._guardian.communicate(b"\n")
        self._reap(0)
        self._connection.close()


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _serve_in_child(work: Callable[[Message], Message], connection: Connection) -> None:
    status = 1
    try:
        os.setsid()
        faulthandler.disable()  # The parent reports a crash.
        for number in STOP_SIGNALS:
            # The rank decides. Unlike SIG_IGN, a handler does not pass to programs that we start.
            signal.signal(number, lambda *_: None)
        launcher.forget_launcher()
        launcher.default_to_one_thread()
        while True:
            reply = work(connection.recv_bytes())
            launcher.flush_output()
            connection.send_bytes(reply)
    except (EOFError, ConnectionError):
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
