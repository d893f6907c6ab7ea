"""`External`: a log-likelihood that runs a program in a private copy of a template folder."""

import contextlib
import copy
import difflib
import os
import re
import shlex
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import InputError

Location: TypeAlias = str | os.PathLike[str]
MOST_KEPT = 100  # Failed folders, so that a fragile program cannot fill the disk.
SIGNAL_GRACE = 2.0  # Seconds for a signal that killed a program to reach its rank too.
_PLACEHOLDER = re.compile(rb"\{\{\s*([^{}\n]+?)\s*\}\}")


def is_stop_signal(returncode: object) -> bool:
    """Whether a program, or a shell around it, was ended by a signal that also stops a run."""
    stops = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
    return any(returncode in (-number, 128 + number) for number in stops)


class ProgramFailed(RuntimeError):
    pass


class External:
    """Pass it to `Model` in place of the log-likelihood.

    Args:
        command: The program and its arguments. No shell is involved.
        template: The folder that is copied for each evaluation.
        log_likelihood: Takes the copy's path, `x`, and `data` where there is any. The program's
            output streams are in the copy, as stdout.txt and stderr.txt.
        inputs: Files of the template in which `{{name}}`, or `{{name:12.5e}}` with a format,
            becomes a parameter's value. The command's arguments are filled in too.
        scratch: Where the copies are made. Default: the system's temporary folder.
        failures: Where the copies of failed evaluations are kept.
    """

    def __init__(
        self,
        command: str | Sequence[Location],
        template: Location,
        log_likelihood: Callable[..., Any],
        *,
        inputs: Location | Sequence[Location] = (),
        scratch: Location | None = None,
        failures: Location = "failed-runs",
    ) -> None:
        words = shlex.split(command) if isinstance(command, str) else command
        self._command = [os.fsencode(word) for word in words]
        self._template, self._failures = Path(template).absolute(), Path(failures).absolute()
        self._scratch = None if scratch is None else Path(scratch).absolute()
        self._log_likelihood = log_likelihood
        self._columns: dict[str, int] = {}
        self._home: Path | None = None
        if not self._template.is_dir():
            raise InputError(f"the template {template} is not a folder")
        for folder in self._failures, self._scratch or Path(tempfile.gettempdir()):
            if folder.resolve().is_relative_to(self._template.resolve()):
                raise InputError(f"{folder} lies within the template, which would copy itself")
        program = os.fsdecode(self._command[0]) if self._command else ""
        if not shutil.which(self._template / program if "/" in program else program):
            hint = (
                " in the template" if "/" in program else "; write ./name for one in the template"
            )
            raise InputError(f"there is no executable program {program!r}{hint}")
        self._inputs: dict[Path, bytes] = {}
        for name in map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
            if name.is_absolute() or ".." in name.parts or not (self._template / name).is_file():
                raise InputError(f"the input {name} is not a file within the template {template}")
            self._inputs[name] = (self._template / name).read_bytes()

    def for_parameters(self, names: Sequence[str]) -> "External":
        bound = copy.copy(self)
        bound._columns = {name: column for column, name in enumerate(names)}
        texts = {str(name): text for name, text in self._inputs.items()}
        texts["the command"] = b" ".join(self._command)
        for where, text in texts.items():
            try:
                bound._fill(text, [0.0] * len(names))
            except ValueError as error:
                raise InputError(f"{where}: {error}") from None
        for name, text in self._inputs.items():
            if not _PLACEHOLDER.search(text):
                raise InputError(f"the input {name} has no {{{{name}}}} to fill in")
        if not any(map(_PLACEHOLDER.search, texts.values())):
            raise InputError("the program gets no parameter: name its input files with inputs=")
        return bound

    def _fill(self, text: bytes, values: list[float]) -> bytes:
        def value(match: re.Match[bytes]) -> bytes:
            name, layout = match[1].decode(errors="replace"), ""
            if name not in self._columns and ":" in name:
                name, layout = name.rsplit(":", 1)
            if name not in self._columns:
                close = difflib.get_close_matches(name, self._columns, 1)
                hint = f": did you mean {close[0]!r}?" if close else ""
                raise ValueError(f"there is no parameter {name!r}{hint}")
            return format(values[self._columns[name]], layout).encode()

        return _PLACEHOLDER.sub(value, text)

    def open(self) -> None:
        """Make this rank's own scratch folder."""
        self.close()
        if self._scratch is not None:
            self._scratch.mkdir(parents=True, exist_ok=True)
        self._home = Path(tempfile.mkdtemp(prefix="mcmc_mpi-", dir=self._scratch))

    def close(self) -> None:
        if self._home is not None:
            shutil.rmtree(self._home, ignore_errors=True)
        self._home = None

    def __call__(self, x: Floats, *data: Any) -> Any:
        if self._home is None:  # Called by hand, outside a run.
            self.open()
            with contextlib.closing(self):
                return self(x, *data)
        folder = self._home / "work"
        self._prepare(folder, [float(value) for value in x])
        try:
            self._run(folder, [float(value) for value in x])
            return self._log_likelihood(folder, x, *data)
        except ProgramFailed as error:
            raise ProgramFailed(f"{error} {self.keep_failure()}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ProgramFailed(f"Its output gave {cause}. {self.keep_failure()}") from error

    def _prepare(self, folder: Path, values: list[float]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self._template, folder)
        for path in folder, *folder.rglob("*"):
            path.chmod(path.stat().st_mode | stat.S_IWUSR)  # The template may be read-only.
        for name, text in self._inputs.items():
            (folder / name).write_bytes(self._fill(text, values))

    def _run(self, folder: Path, values: list[float]) -> None:
        command = [self._fill(word, values) for word in self._command]
        with (folder / "stdout.txt").open("wb") as out, (folder / "stderr.txt").open("wb") as err:
            code = subprocess.call(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
        if is_stop_signal(code):
            time.sleep(SIGNAL_GRACE)  # If the run is stopping, this is no failure to keep.
        if code:
            with (folder / "stderr.txt").open("rb") as err:
                err.seek(max(0, os.fstat(err.fileno()).st_size - 400))
                said = " ".join(err.read().decode(errors="replace").split())
            ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise ProgramFailed(f"The program {ending}{': ' * bool(said)}{said}.")

    def keep_failure(self) -> str:
        """Move the working copy among the failures, and say where it went."""
        if self._home is None or not (self._home / "work").is_dir():
            return ""
        self._failures.mkdir(parents=True, exist_ok=True)
        if len(os.listdir(self._failures)) >= MOST_KEPT:
            return f"Its folder is not kept: {self._failures} holds {MOST_KEPT} already."
        kept = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self._failures)
        for path in (self._home / "work").iterdir():
            shutil.move(path, kept)
        return f"Its folder is {kept}"
