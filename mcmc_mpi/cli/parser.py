"""The commands and their options. It imports nothing heavy, so that help is instant."""

import argparse
from typing import NoReturn

import mcmc_mpi
from mcmc_mpi.errors import InputError
from mcmc_mpi.run.settings import DEFAULT_CHAINS, DEFAULT_ESS
from mcmc_mpi.samplers import DEFAULT_SAMPLER, SAMPLERS

COMMANDS = ("run", "summary", "plot", "export", "recover", "bn")
_STATUSES = """\
Exit status: 0 finished, 1 the model or the run failed, 2 bad usage or input,
3 reached the cap without converging, 75 stopped early (run it again to go on).
"""
_RUN_OPTIONS = (
    ("--workers", "N", "use N cores of this machine, without a launcher; the draws are the same"),
    ("--sampler", "NAME", f"{', '.join(SAMPLERS)} (default: {DEFAULT_SAMPLER})"),
    ("--chains", "N", f"default: {DEFAULT_CHAINS}, whatever the number of ranks"),
    ("--draws", "N", "draws to keep per chain; with --ess, the cap. A larger number extends a run"),
    ("--ess", "N", f"run until converged with this bulk ESS (the default, with {DEFAULT_ESS})"),
    ("--warmup", "N", "steps per chain before draws are kept (default: the sampler decides)"),
    ("--thin", "N", "steps per kept draw (default: 1)"),
    ("--seed", "N", "default: the stored one on a resume, otherwise fresh"),
    ("--schedule", "NAME", "dynamic (default) or static; the draws are the same"),
    ("--initial", "FILE", "starts: an earlier run or its export, or a CSV row per chain"),
    ("--target-acceptance", "A", "for mh and ram (default: 0.234)"),
    ("--data", "FILE", "passed to the model's data function"),
    ("--max-time", "T", "seconds or H:MM:SS; stop resumably before then"),
    ("--on-error", "WHAT", "stop (default), or reject: a failed call has zero density"),
    ("--timeout", "SECONDS", "end an evaluation that takes longer; it counts as failed"),
    ("--checkpoint", "SECONDS", "time between saves (default: 2, or more if saving is slow)"),
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> Parser:
    parser = Parser(
        prog="mcmc-mpi",
        description="Gradient-free Bayesian sampling, alone or under mpiexec or srun.",
        epilog="`run` is the default command: see `mcmc-mpi run --help`. " + _STATUSES,
    )
    parser.add_argument("--version", action="version", version=mcmc_mpi.__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    run = commands.add_parser("run", help="sample a model, or resume", epilog=_STATUSES)
    run.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="file.py[:name], package.module[:name] or an example (default: banana)",
    )
    run.add_argument("-o", "--output", metavar="FILE", help="default: the model's name, with .h5")
    for name, metavar, text in _RUN_OPTIONS:
        run.add_argument(name, metavar=metavar, help=text)
    run.add_argument(
        "--scale",
        nargs="+",
        metavar="S",
        help="for mh and ram: the proposal's starting standard deviation, one or one each",
    )
    run.add_argument("--overwrite", action="store_true", help="replace the output file")
    run.add_argument("--quiet", action="store_true", help="no progress")

    summary = commands.add_parser("summary", help="the table and the verdict, also during a run")
    plot = commands.add_parser("plot", help="corner, trace and rank plots, and credible bands")
    export = commands.add_parser("export", help="write the draws as CSV, one row each")
    for command in summary, plot, export:
        command.add_argument("file", metavar="FILE")
    summary.add_argument("--json", action="store_true", dest="as_json", help="for programs")
    plot.add_argument("-o", "--output", metavar="PICTURE", help="default: FILE with .png")
    plot.add_argument("--kind", nargs="+", help="only these of corner, trace, rank and band")
    plot.add_argument("--names", nargs="+", metavar="NAME", help="only these quantities")
    export.add_argument("output", metavar="OUT.csv")
    recover = commands.add_parser("recover", help="copy the sound part of a damaged file")
    recover.add_argument("file", metavar="DAMAGED.h5")
    recover.add_argument("output", metavar="OUT.h5", help="a new file")
    commands.add_parser("bn", help="exact queries on Bayesian networks")
    return parser
