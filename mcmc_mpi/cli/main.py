"""Picks the command, and turns errors into one message and an exit status."""

import contextlib
import io
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Sequence

from mcmc_mpi.cli.parser import COMMANDS, build_parser
from mcmc_mpi.errors import OUR_ERRORS, InputError, Interrupted, RunError
from mcmc_mpi.parallel import launcher

# Options that hold names from a file. A path must keep the bytes that it came with.
_NAMES = ("names", "target", "evidence", "soft", "keep", "sequence")


def main(arguments: Sequence[str] | None = None, began: float | None = None) -> int:
    began = time.monotonic() if began is None else began
    launcher.default_to_one_thread()
    _print_any_name()
    arguments = _in_full(sys.argv[1:] if arguments is None else arguments)
    shared_out = arguments[0] == "run" or arguments[:2] == ["bn", "batch"]
    if shared_out and not {"-h", "--help"} & set(arguments):
        return _run_with_the_others(arguments, began)
    if launcher.has_earlier_twin():
        return 0
    try:
        status, error = _attempt(arguments, began)
        _report(error)
    finally:  # argparse exits after the help.
        launcher.outlast_twins()
    return status


def _print_any_name() -> None:
    """What goes to a file or a pipe is UTF-8 in any locale, as with -o."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        if sys.stdout.isatty():
            sys.stdout.reconfigure(errors="backslashreplace")
        else:
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def _decode_names(options: Namespace) -> None:
    """Files are UTF-8, so bytes that the locale could not decode are read as UTF-8 too."""

    def decoded(text: str) -> str:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")

    for key in _NAMES:
        if given := getattr(options, key, None):
            names = decoded(given) if isinstance(given, str) else list(map(decoded, given))
            setattr(options, key, names)


def _in_full(arguments: Sequence[str]) -> list[str]:
    if not arguments or arguments[0] not in (*COMMANDS, "-h", "--help", "--version"):
        arguments = ["run", *arguments]
    # sbatch gives all tasks of an array the same arguments, and fills in %a only for its logs.
    task = os.environ.get("SLURM_ARRAY_TASK_ID", "%a")
    return [argument.replace("%a", task) for argument in arguments]


def _run_with_the_others(arguments: list[str], began: float) -> int:
    from mcmc_mpi.parallel.connection import attend, connect

    attendance = attend(arguments)
    status, error = _attempt(arguments, began)
    # Of ranks with one command the first alone speaks and fails: a launcher that sees another
    # fail first would kill it before it has said why.
    speaks = not (launcher.has_earlier_twin() if attendance.rank is None else attendance.rank)
    if speaks:
        _report(error)
    if isinstance(error, InputError) and not attendance.tried and launcher.is_launched():
        with contextlib.suppress(*OUR_ERRORS):
            connect().close()  # Ranks with a sound command would wait for this one for ever.
    if not attendance.met:
        launcher.outlast_twins()
    return status if speaks else 0


def _attempt(arguments: list[str], began: float) -> tuple[int, BaseException | None]:
    try:
        return _dispatch(arguments, began), None
    except BrokenPipeError:
        return 128 + signal.SIGPIPE, None  # As for any filter whose reader has seen enough.
    except (*OUR_ERRORS, OSError) as error:
        return getattr(error, "status", 1), error
    except MemoryError as error:
        return 1, RunError(f"there is not enough memory{': ' * bool(str(error))}{error}")
    except KeyboardInterrupt:
        return 130, None
    finally:
        launcher.flush_output()


def _report(error: BaseException | None) -> None:
    if error is None:
        return
    from mcmc_mpi.tables import printable

    text = "\n".join(map(printable, str(error).split("\n")))
    with contextlib.suppress(OSError):
        print(text if isinstance(error, Interrupted) else f"error: {text}", file=sys.stderr)
    launcher.flush_output()


def _dispatch(arguments: list[str], began: float) -> int:
    if arguments[:1] == ["bn"]:
        from mcmc_mpi.cli.bn import main as bn

        return bn(arguments[1:], _decode_names)
    _decode_names(parsed := build_parser().parse_args(arguments))
    options = vars(parsed)
    if (command := options.pop("command")) == "run":
        from mcmc_mpi.cli.run import run

        return run(options, arguments, began)
    from mcmc_mpi.cli import results

    status: int = getattr(results, command)(**options)
    return status
