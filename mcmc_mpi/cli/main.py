"""Picks the command, and turns errors into one message and an exit status."""

import contextlib
import signal
import sys
import time
from collections.abc import Sequence

from mcmc_mpi.cli.parser import COMMANDS, build_parser
from mcmc_mpi.errors import OUR_ERRORS, Interrupted
from mcmc_mpi.parallel import launcher


def main(arguments: Sequence[str] | None = None) -> int:
    began = time.monotonic()
    launcher.default_to_one_thread()
    # Under a launcher rank 0 alone speaks and fails: a launcher that sees another rank fail
    # first would kill rank 0 before it has said why.
    speaks = launcher.launched_rank() == 0
    try:
        status = _dispatch(list(sys.argv[1:] if arguments is None else arguments), began, speaks)
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE  # As for any filter whose reader has seen enough.
    except (*OUR_ERRORS, OSError) as error:
        status = getattr(error, "status", 1)
        if speaks:
            with contextlib.suppress(OSError):
                _report(error)
    except KeyboardInterrupt:
        status = 130
    launcher.flush_output()
    return status if speaks else 0


def _report(error: BaseException) -> None:
    from mcmc_mpi.tables import printable

    text = "\n".join(map(printable, str(error).split("\n")))
    print(text if isinstance(error, Interrupted) else f"error: {text}", file=sys.stderr, flush=True)


def _dispatch(arguments: list[str], began: float, speaks: bool) -> int:
    if arguments[:1] == ["bn"]:
        from mcmc_mpi.cli.bn import main as bn

        return bn(arguments[1:])
    if not arguments or arguments[0] not in (*COMMANDS, "-h", "--help", "--version"):
        arguments.insert(0, "run")
    if not speaks and (arguments[0] != "run" or {"-h", "--help"} & set(arguments)):
        return 0
    options = vars(build_parser().parse_args(arguments))
    if (command := options.pop("command")) == "run":
        from mcmc_mpi.cli.run import run

        return run(options, began)
    from mcmc_mpi.cli import results

    status: int = getattr(results, command)(**options)
    return status
