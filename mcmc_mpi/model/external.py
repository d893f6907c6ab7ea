"""`External`: a log-likelihood that runs a program in a private copy of a template folder."""

import contextlib
import copy
import difflib
import os
import re
import shlex
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import psutil

from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.processes import SIGNAL_GRACE, descendants, end_descendants, is_stop_signal

Location: TypeAlias = str | os.PathLike[str]
MOST_KEPT = 100  # Failed folders, so that a fragile program cannot fill the disk.
_PLACEHOLDER = re.compile(rb"\{\{\s*([^{}\n]+?)\s*\}\}")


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
        self.template, self._failures = Path(template).absolute(), Path(failures).absolute()
        self._scratch = None if scratch is None else Path(scratch).absolute()
        self.reader = log_likelihood
        self._columns: dict[str, int] = {}
        self.home: Path | None = None  # This rank's scratch folder, during a run.
        self.ends_leftovers = False  # Only where every orphan is the program's own.
        if not self.template.is_dir():
            raise InputError(f"the template {template} is not a folder")
        for folder in self._failures, self._scratch or Path(tempfile.gettempdir()):
            if folder.resolve().is_relative_to(self.template.resolve()):
                raise InputError(f"{folder} lies within the template, which would copy itself")
        program = os.fsdecode(self._command[0]) if self._command else ""
        if not shutil.which(self.template / program if "/" in program else program):
            hint = (
                " in the template" if "/" in program else "; write ./name for one in the template"
            )
            raise InputError(f"there is no executable program {program!r}{hint}")
        self._inputs: dict[Path, bytes] = {}
        for name in map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
            if name.is_absolute() or ".." in name.parts or not (self.template / name).is_file():
                raise InputError(f"the input {name} is not a file within the template {template}")
            self._inputs[name] = (self.template / name).read_bytes()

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
        self.home = Path(tempfile.mkdtemp(prefix="mcmc_mpi-", dir=self._scratch))

    def close(self) -> None:
        if self.home is not None:
            _remove(self.home)
        self.home = None

    def __call__(self, x: Floats, *data: Any) -> Any:
        if self.home is None:  # Called by hand, outside a run.
            self.open()
            with contextlib.closing(self):
                return self(x, *data)
        folder = self.home / "work"
        self._prepare(folder, [float(value) for value in x])
        try:
            with self._running(folder, [float(value) for value in x]):
                return self.reader(folder, x, *data)
        except ProgramFailed as error:
            raise ProgramFailed(f"{error} {self.keep_failure()}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ProgramFailed(f"Its output gave {cause}. {self.keep_failure()}") from error

    def _prepare(self, folder: Path, values: list[float]) -> None:
        _remove(folder)
        shutil.copytree(self.template, folder)
        for path in folder, *folder.rglob("*"):
            path.chmod(path.stat().st_mode | stat.S_IWUSR)  # The template may be read-only.
        for name, text in self._inputs.items():
            (folder / name).write_bytes(self._fill(text, values))

    @contextlib.contextmanager
    def _running(self, folder: Path, values: list[float]) -> Iterator[None]:
        """Runs the program. What it left in the background ends once its output has been read."""
        with contextlib.ExitStack() as after:
            earlier = descendants() if self.ends_leftovers else set()
            try:
                self._run(folder, values)
            finally:
                if self.ends_leftovers and (left := descendants() - earlier):
                    after.callback(_end, left)
            yield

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
        if self.home is None or not (self.home / "work").is_dir():
            return ""
        self._failures.mkdir(parents=True, exist_ok=True)
        if len(os.listdir(self._failures)) >= MOST_KEPT:
            return f"Its folder is not kept: {self._failures} holds {MOST_KEPT} already."
        kept = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self._failures)
        _open_up(self.home / "work")
        for path in (self.home / "work").iterdir():
            with contextlib.suppress(OSError):  # Such as a socket, or a file that is unreadable.
                shutil.move(path, kept)
        return f"Its folder is {kept}"


def _end(leftovers: set[psutil.Process]) -> None:
    family = set(leftovers)
    for process in leftovers:
        with contextlib.suppress(psutil.Error):
            family.update(process.children(recursive=True))
    end_descendants(spared=descendants() - family)


def _open_up(folder: Path) -> None:
    """A program may leave folders that even their owner can neither list nor empty."""
    with contextlib.suppress(OSError):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                _open_up(Path(entry.path))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        _open_up(folder)
        shutil.rmtree(folder, ignore_errors=True)
