"""The process that runs the launcher for a `LocalJob`, and leaves nothing of the job behind.

It has a session of its own, so it outlives a caller that is killed. It signals the ranks itself,
since Open MPI's launcher answers Ctrl-C by killing them before they have saved.
"""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from mcmc_mpi import processes
from mcmc_mpi.errors import InputError
from mcmc_mpi.parallel import launcher, mpiexec

_LOOK_AGAIN = 0.05
_TIME_TO_SAVE = 2.0  # Seconds that ranks get once the caller has gone.
# MPI removes these only when it ends in good order.
_SEGMENT = re.compile(r"/dev/shm/(mpich_|vader_segment\.|sm_segment\.|osc_\w+\.)[^/]*")
_RANK = (
    "import json, sys; order = json.loads(sys.argv[1]); sys.path[:] = order['path']; "
    "from mcmc_mpi.parallel.local_rank import boot; boot(order)"
)


def boot(order: dict[str, Any]) -> None:
    processes.name_process("mcmc-steward")  # `killall python` then leaves it to clear up.
    processes.adopt_orphans()
    for number in processes.STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # The caller decides.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for file in order["passed"]:
        os.set_inheritable(file, False)
    steward = _Steward(order)
    ending: int | str | None
    try:
        ending = steward.watch(steward.launch())
    except (InputError, OSError) as error:
        ending = str(error)
    finally:
        steward.clear_up()
    os.write(order["files"]["ending"], json.dumps(ending).encode())
    os._exit(0)


class _Steward:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order, self._control = order, socket.socket(fileno=order["control"])
        self._paths = {name: f"/proc/{os.getpid()}/fd/{fd}" for name, fd in order["files"].items()}
        self._folders: list[str] = []
        self._segments: set[str] = set()

    def launch(self) -> "subprocess.Popen[bytes]":
        launcher.forget_launcher()
        os.environ.pop(launcher.ALONE, None)
        command = mpiexec.command(self._order["ranks"])
        self._folders.append(own := tempfile.mkdtemp(prefix="mcmc_mpi-"))
        hidden = [*filter(mpiexec.OF_A_CLUSTER.fullmatch, os.environ), "TMPDIR"]
        given = self._order | {
            "files": self._paths,
            "environment": {name: os.environ.get(name) for name in hidden},
        }
        return subprocess.Popen(
            [*command, sys.executable, "-P", "-c", _RANK, json.dumps(given)],
            env={k: v for k, v in os.environ.items() if k not in hidden} | {"TMPDIR": own},
            close_fds=False,  # A shell may have given some, as for --data <(...).
            preexec_fn=processes.die_with_parent,
        )

    def watch(self, job: "subprocess.Popen[bytes]") -> int | None:
        """The launcher's status, or None if the job was cut short."""
        began = next_look = time.monotonic()
        while not _ends_within(job, 0):
            message = self._receive(_LOOK_AGAIN)
            if message == b"" or os.getppid() != self._order["caller"]:
                if self._signal(signal.SIGTERM):
                    _ends_within(job, _TIME_TO_SAVE)
                return None
            if message and not self._signal(int(message)):
                return None
            if (now := time.monotonic()) > next_look:  # After an abort it is too late to look.
                self._note_segments()
                next_look = now + (now - began) / 4
        return job.returncode

    def _receive(self, timeout: float) -> bytes | None:
        """A signal's number, or nothing from a caller that has gone."""
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        return self._control.recv(16) if poller.poll(1000 * timeout) else None

    def _signal(self, number: int) -> bool:
        """False if the ranks are still starting, and so have nothing to save."""
        ranks = set(map(int, Path(self._paths["roll"]).read_bytes().split()))
        if len(ranks) < self._order["ranks"]:
            return False
        for process in processes.descendants():
            if process.pid in ranks:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
        return True

    def _note_segments(self) -> None:
        for process in processes.descendants():
            self._segments.update(filter(_SEGMENT.fullmatch, processes.files_in_use(process.pid)))

    def clear_up(self) -> None:
        for process in processes.descendants():
            with contextlib.suppress(psutil.Error):
                process.suspend()  # It must make no more files, nor report the others' deaths.
        self._note_segments()
        processes.end_descendants()
        for segment in self._segments:
            with contextlib.suppress(OSError):
                os.unlink(segment)
        listed = Path(self._paths["folders"]).read_bytes().split(b"\0")[:-1]
        for folder in map(os.fsdecode, listed):
            self._folders.append(folder)
            if os.path.exists(folder):
                processes.end_programs_in(folder, self._order["session"])
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)


def _ends_within(job: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        job.wait(seconds)
    return job.returncode is not None
