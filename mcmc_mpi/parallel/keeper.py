"""A process that starts children for a rank, and leaves nothing of them behind.

The keeper runs no model and no MPI, so it can always fork. It adopts whatever a child leaves
running, and kills all of it when that child ends or the rank does, even by `kill -9`.
"""

import contextlib
import faulthandler
import json
import os
import pkgutil
import select
import signal
import socket
import struct
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NoReturn, Self, TypeAlias

from mcmc_mpi import processes
from mcmc_mpi.errors import RunError
from mcmc_mpi.parallel import launcher
from mcmc_mpi.parallel.exits import skip_inherited_cleanup
from mcmc_mpi.parallel.forking import fork

Life: TypeAlias = Callable[[Connection, list[int]], None]  # A child's work, given open files.
_START, _KILL = b"s", b"k"
_NUMBER = struct.Struct("q")
_MOST_FILES = 8
_LOOK_AGAIN = 0.25
_BOOT = (
    "import json, sys; sys.path[:], control, life, sys.argv[:] = json.loads(sys.argv[1]); "
    f"from {__name__} import _boot; _boot(control, life)"
)


class ChildDied(RunError):
    def __init__(self, returncode: int) -> None:
        cause = f"exited with status {returncode}"
        if returncode < 0:
            cause = f"was killed by signal {-returncode} ({signal.strsignal(-returncode)})"
        super().__init__(f"The process that evaluates the model {cause}.")
        self.returncode = returncode


class Keeper:
    """The rank's side. There is one child at a time."""

    def __init__(self, control: socket.socket, wait: Callable[[], object]) -> None:
        self._control, self._wait = control, wait
        self._child: Connection | None = None
        self.child_pid = 0

    @classmethod
    def forked(cls, life: Life) -> Self:
        """Its children have all that this process has now. Ask `obstacle_to_forking` first."""
        ours, theirs = socket.socketpair()
        if not (pid := fork()):
            ours.close()
            _end_with(lambda: _become_keeper(theirs, life))
        theirs.close()
        return cls(ours, lambda: os.waitpid(pid, 0))

    @classmethod
    def fresh(cls, life: str) -> Self:
        """A new interpreter, which `subprocess` starts without a fork. `life` is module:name."""
        ours, theirs = socket.socketpair()
        with theirs:
            given = json.dumps([list(map(str, sys.path)), theirs.fileno(), life, sys.argv])
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, given],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return cls(ours, process.wait)

    @property
    def has_child(self) -> bool:
        return self._child is not None

    def start_child(self, files: Sequence[int]) -> None:
        ours, theirs = socket.socketpair()
        self._child = Connection(ours.detach())
        with theirs, contextlib.suppress(OSError):  # `receive` reports a keeper that is gone.
            socket.send_fds(self._control, [_START], [theirs.fileno(), *files])
        self.child_pid = self._number()

    def send(self, message: bytes) -> None:
        assert self._child is not None
        with contextlib.suppress(OSError):  # `receive` reports a dead child.
            self._child.send_bytes(message)

    def receive(self, timeout: float) -> bytes | None:
        assert self._child is not None
        ready = _readable([self._child.fileno(), self._control.fileno()], timeout)
        if not ready:
            return None
        if self._child.fileno() in ready:
            with contextlib.suppress(EOFError, OSError):
                return self._child.recv_bytes()
        raise ChildDied(self.end_child())

    def child_as_keeper(self) -> "Keeper":
        """For a child that has called `keep`."""
        assert self._child is not None
        return Keeper(_as_socket(self._child), lambda: None)

    def end_child(self) -> int:
        """Returns its status, once it and all that it started are gone."""
        assert self._child is not None
        with contextlib.suppress(OSError):
            self._control.send(_KILL)
        returncode = self._number()
        self._child.close()
        self._child = None
        return returncode

    def _number(self) -> int:
        with contextlib.suppress(OSError, struct.error):
            return int(_NUMBER.unpack(self._control.recv(_NUMBER.size, socket.MSG_WAITALL))[0])
        return -signal.SIGKILL  # Nothing else ends a keeper.

    def close(self) -> None:
        if self._control.fileno() < 0:
            return
        if self._child is not None:
            self.end_child()
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)  # A model's own forks may hold it open.
        self._control.close()
        with contextlib.suppress(ChildProcessError):
            self._wait()


def _readable(files: list[int], timeout: float) -> list[int]:
    poller = select.poll()
    for file in files:
        poller.register(file, select.POLLIN)
    return [file for file, _ in poller.poll(1000 * timeout)]


def _as_socket(connection: Connection) -> socket.socket:
    return socket.socket(fileno=os.dup(connection.fileno()))


def _boot(control: int, life: str) -> None:
    def live(connection: Connection, files: list[int]) -> None:
        import mpi4py

        mpi4py.rc.initialize = False  # A library that merely imports it must not start MPI here.
        pkgutil.resolve_name(life)(connection, files)

    _end_with(lambda: _become_keeper(socket.socket(fileno=control), live))


def _become_keeper(control: socket.socket, life: Life) -> None:
    with contextlib.suppress(PermissionError):  # It leads a session already.
        os.setsid()  # The terminal's signals and the launcher's are for the rank.
    faulthandler.disable()  # The rank reports a crash.
    signal.set_wakeup_fd(-1)
    skip_inherited_cleanup()
    launcher.forget_launcher()
    launcher.default_to_one_thread()
    _keep(control, life)


def keep(connection: Connection, life: Life) -> None:
    """Make a child a keeper in turn, so that its own children start from all it has loaded."""
    control = _as_socket(connection)
    connection.close()
    _keep(control, life)


def _keep(control: socket.socket, life: Life) -> None:
    processes.name_process("mcmc-keeper")  # `killall python` then leaves it to clear up.
    processes.adopt_orphans()
    parent, child = os.getppid(), 0

    def pass_on(number: int, _: object) -> None:
        if os.getppid() == parent:
            os.kill(parent, number)  # The rank decides.

    for number in processes.STOP_SIGNALS:
        signal.signal(number, pass_on)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        while os.getppid() == parent:
            order, files = None, list[int]()
            if _readable([control.fileno()], _LOOK_AGAIN):
                order, files, *_ = socket.recv_fds(control, 1, _MOST_FILES)
            if order == b"":
                break
            if order == _START:
                child = _start(control, life, files)
                control.send(_NUMBER.pack(child))
            elif child and (returncode := _reap(child, kill=order == _KILL)) is not None:
                _clear_up(child)
                child = 0
                control.send(_NUMBER.pack(returncode))
    finally:
        _clear_up(child)


def _start(control: socket.socket, life: Life, files: list[int]) -> int:
    def live() -> None:
        control.close()
        os.setpgid(0, 0)
        processes.die_with_parent()
        processes.name_process("mcmc-model")
        for number in processes.STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # As the model's own children will expect.
        for file in files:
            os.set_inheritable(file, False)
        life(Connection(files[0]), files[1:])

    if not (child := fork()):
        _end_with(live)
    for file in files:
        os.close(file)
    return child


def _reap(child: int, *, kill: bool) -> int | None:
    """The child's status, if it has ended. Adopted orphans that have ended go too."""
    if kill:
        os.kill(child, signal.SIGKILL)  # It dies first, and so takes no other death for a result.
    while True:
        pid, status = os.waitpid(-1, 0 if kill else os.WNOHANG)
        if pid in (0, child):
            return os.waitstatus_to_exitcode(status) if pid else None


def _clear_up(child: int) -> None:
    if child:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
    processes.end_descendants()


def _end_with(work: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        with contextlib.suppress(EOFError, ConnectionError):  # The rank has gone.
            work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
