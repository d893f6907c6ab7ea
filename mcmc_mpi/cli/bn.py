"""The options of `bn`. It imports nothing heavy, so that help is instant."""

import argparse
from collections.abc import Callable

from mcmc_mpi.cli import bn_console
from mcmc_mpi.cli.parser import Parser
from mcmc_mpi.run.settings import worker_count


def main(arguments: list[str], adjust: Callable[[argparse.Namespace], None] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if adjust:
        adjust(options)
    if (workers := worker_count(getattr(options, "workers", None))) > 1:
        from mcmc_mpi.cli.relaunch import relaunch
        from mcmc_mpi.parallel import local_rank

        if not local_rank.is_local_rank():
            return relaunch(workers, ["bn", *arguments], None, resumable=False)
    with bn_console.command():
        if workers > 1:
            local_rank.accept_signals()
        from mcmc_mpi.cli import bn_commands

        getattr(bn_commands, options.command)(options)
    return 0


def _parser() -> Parser:
    parser = Parser(prog="mcmc-mpi bn", description="Exact queries on discrete Bayesian networks.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=purpose, description=purpose)
        own.add_argument("network", metavar="NETWORK", help="BIF, XMLBIF, Hugin NET or XDSL file")
        if name != "series":
            own.add_argument("--slices", type=int, metavar="N", help="unroll a dynamic network")
        return own

    def repeated(own: argparse.ArgumentParser, flag: str, value: str, purpose: str) -> None:
        own.add_argument(
            flag, action="append", default=[], metavar=value, help=f"{purpose}; repeats"
        )

    query = command("query", "posterior probabilities")
    explain = command("explain", "the most probable explanation, and the evidence's probability")
    batch = command("batch", "posteriors for each row of a CSV file, also under mpiexec")
    series = command("series", "filter, smooth or predict a time series on a dynamic network")
    draw = command("draw", "a picture of the evidence, the query and the part that dbp uses")
    convert = command("convert", "save a network as BIF")

    for own in query, batch, series:
        repeated(own, "--target", "NODE", "default: every node")
    repeated(draw, "--target", "NODE", "the query")
    for own in query, explain, draw:
        repeated(own, "--evidence", "NODE=STATE", "an observation")
        repeated(own, "--soft", "NODE=W1,W2,...", "a likelihood for each state")
    query.add_argument("--joint", action="store_true", help="the targets' joint posterior")
    query.add_argument(
        "--method",
        choices=["dbp", "bp"],
        default="dbp",
        help="pruned (default) or full propagation",
    )
    for own in query, explain:
        own.add_argument("--json", action="store_true", help="print JSON with every digit")

    for own, row in (batch, "case"), (series, "slice"):
        own.add_argument("cases", metavar="FILE.csv", help=f"a column per node, a row per {row}")
        repeated(own, "--keep", "COLUMN", "a column of labels, copied to the output")
        own.add_argument(
            "--numbers",
            choices=["values", "positions"],
            help="what a number in a cell is: a state's value (default), or its position from 0",
        )
        own.add_argument("-o", "--output", metavar="OUT.csv", help="default: standard output")
    batch.add_argument("--workers", metavar="N", help="use N cores, without a launcher")
    batch.add_argument(
        "--on-impossible", choices=["stop", "nan"], default="stop", help="default: stop"
    )
    batch.add_argument(
        "--schedule", choices=["static", "dynamic"], default="dynamic", help="default: dynamic"
    )
    series.add_argument(
        "--mode",
        choices=["smooth", "filter", "predict", "path", "log-likelihood"],
        help="default: smooth; path is the most probable one",
    )
    series.add_argument("--steps", type=int, metavar="N", help="slices to predict (default: 1)")
    rows = series.add_mutually_exclusive_group()
    rows.add_argument(
        "--sequence", metavar="COLUMN", help="the column that names each row's sequence"
    )
    rows.add_argument(
        "--one-sequence", action="store_true", help="the rows are one, although labels repeat"
    )
    repeated(series, "--evidence", "NODE=STATE", "a static node's state")
    draw.add_argument("-o", "--output", metavar="PICTURE", help="default: the network's name, .png")
    convert.add_argument("output", metavar="OUT.bif", help="or OUT.bif.gz")
    return parser
