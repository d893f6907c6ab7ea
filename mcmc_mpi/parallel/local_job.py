"""MPI ranks on this node, started by a process that is not one of them."""

import codecs
import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.parallel import launcher
from mcmc_mpi.processes import memory_file

_LOOK_AGAIN = 0.05
_STEWARD = (
    "import json, sys; order = json.loads(sys.argv[1]); sys.path[:] = order['path']; "
    "from mcmc_mpi.parallel.steward import boot; boot(order)"
)


def check_may_start() -> None:
    if launcher.is_launched():
        raise InputError(
            "--workers starts its own ranks, but a launcher has started several already: "
            "leave out one of the two"
        )
    if sys.platform != "linux":
        raise InputError("--workers needs Linux: start the run with mpiexec instead")


class LocalJob:
    """Each rank calls `entry`, which is module:name, and can open the `files` by their names.

    A job that `is_command` stands in for this process, and so has its input and open files.
    """

    def __init__(
        self,
        ranks: int,
        entry: str,
        arguments: Sequence[Any],
        files: Mapping[str, IO[bytes]],
        *,
        is_command: bool = False,
    ) -> None:
        launcher.flush_output()
        with contextlib.ExitStack() as held, contextlib.ExitStack() as handed_over:
            self._own = {
                name: held.enter_context(memory_file()) for name in ("roll", "folders", "ending")
            }
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            held.enter_context(self._control)
            handed_over.enter_context(theirs)
            self._selector = held.enter_context(selectors.DefaultSelector())
            stdout = self._relay(sys.stdout, sys.__stdout__, held, handed_over)
            stderr = self._relay(sys.stderr, sys.__stderr__, held, handed_over)
            numbers = {name: file.fileno() for name, file in {**files, **self._own}.items()}
            # The steward holds the relays open too, or the caller's death would break the launcher.
            relays = [key.fd for key in self._selector.get_map().values()]
            passed = [theirs.fileno(), *numbers.values(), *relays]
            order = {"ranks": ranks, "entry": entry, "arguments": arguments, "files": numbers}
            order |= {"path": list(map(str, sys.path)), "argv": sys.argv, "caller": os.getpid()}
            order |= {"control": theirs.fileno(), "passed": passed, "session": os.getsid(0)}
            self._steward = subprocess.Popen(
                [sys.executable, "-P", "-c", _STEWARD, json.dumps(order)],
                # From another session, it would take what is typed for the shell.
                stdin=None if is_command and not os.isatty(0) else subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=os.environ,  # Without what an MPI that has started here has set in C.
                pass_fds=[*passed, *(_inherited_files() if is_command else ())],
                start_new_session=True,
            )
            self._selector.register(self._control, selectors.EVENT_READ)
            self._held = held.pop_all()

    def _relay(
        self, stream: Any, real: Any, held: contextlib.ExitStack, handed_over: contextlib.ExitStack
    ) -> int | None:
        """A pipe to a stream that has been replaced, as in a notebook."""
        if stream is real:
            return None
        ours, theirs = os.pipe()
        held.callback(os.close, ours)
        handed_over.callback(os.close, theirs)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def show(content: bytes) -> None:
            with contextlib.suppress(OSError, ValueError):  # A closed log must not end the run.
                print(decoder.decode(content), end="", file=stream, flush=True)

        self._selector.register(ours, selectors.EVENT_READ, show)
        return theirs

    def remove_at_end(self, folder: os.PathLike[str]) -> None:
        """Even if this process is killed, and along with its programs that work there."""
        self._own["folders"].write(os.fsencode(folder) + b"\0")

    def wait(self, reason_to_stop: Callable[[], str | None]) -> int | None:
        """The launcher's status, or None if a stop came while the ranks were starting.

        A reason that is a signal's name is passed on to the ranks.
        """
        running, told = True, False
        while (events := self._selector.select(_LOOK_AGAIN * running)) or running:
            for key, _ in events:
                if key.data and (content := os.read(key.fd, 2**16)):
                    key.data(content)
                else:
                    self._selector.unregister(key.fileobj)
                    running &= key.fileobj is not self._control
            if not told and (reason := reason_to_stop()):
                told = True
                with contextlib.suppress(OSError):  # It has just ended.
                    self._control.send(b"%d" % signal.Signals.__members__.get(reason, 0))
        self._own["ending"].seek(0)
        text = self._own["ending"].read()
        if not (text or told):
            raise RunError("the process that looks after the workers has died")
        ending: int | str | None = json.loads(text or "null")
        if isinstance(ending, str):
            raise InputError(ending)
        return ending

    def close(self) -> None:
        """Returns once all of its processes are gone."""
        with self._held:
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_RDWR)  # A fork may hold it open.
            self._steward.wait()


def _inherited_files() -> list[int]:
    found = []
    for file in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # The listing's own.
            if file > 2 and os.get_inheritable(file):
                found.append(file)
    return found
