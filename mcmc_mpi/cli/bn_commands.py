"""What the commands of `bn` do: read the options, call the library, print."""

import contextlib
import io
import itertools
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from mcmc_mpi.bayesnet import DynamicNetwork, Network, load
from mcmc_mpi.bayesnet.case_forms import read_cases
from mcmc_mpi.bayesnet.cases import Cases, Reading
from mcmc_mpi.bayesnet.evidence import state_number
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.one_off import query_once
from mcmc_mpi.bayesnet.posteriors import Posteriors, write_csv
from mcmc_mpi.cli.bn_console import awaiting_output, blocking, writing
from mcmc_mpi.errors import InputError
from mcmc_mpi.files import descriptor_of, whole_file
from mcmc_mpi.tables import printable, spreadsheet_text


def query(options: Namespace) -> None:
    net = _static(options)
    evidence = _evidence(net, options.evidence, options.soft)
    targets = list(dict.fromkeys(options.target))
    if options.joint:
        if not targets:
            raise InputError("--joint needs the nodes, each given with --target.")
        _print_joint(net, targets, evidence, options)
        return
    if options.method == "dbp" and (0 < len(targets) <= 3 or len(net) <= 12):
        answers = {name: query_once(net, name, evidence) for name in targets or net.graph.names}
    elif options.method == "dbp" and targets:
        answers = {name: net.query(name, evidence) for name in targets}
    else:
        net.graph.find_all(targets)
        answers = net.marginals(evidence, options.method)
        answers = {name: answers[name] for name in targets or answers}
    if options.json:
        print(json.dumps(answers, indent=2))
        return
    for name, posterior in answers.items():
        print(printable(name))
        _print_pairs({state: f"{p:.6g}" for state, p in posterior.items()}, "  ")


def _print_joint(
    net: Network, targets: list[str], evidence: dict[str, Any], options: Namespace
) -> None:
    """A line at a time: as text, the whole table would take fifty times its memory."""
    states = [net.graph.states[v] for v in net.graph.find_all(targets)]
    if sum(len({state.count(",") for state in own}) > 1 for own in states) > 1:
        raise InputError("States with commas make the joint states' names ambiguous.")
    values = map(float, net.joint(targets, evidence, options.method).flat)
    if options.json:
        print(f"{{\n  {json.dumps(','.join(targets))}: {{")
        keys = map(json.dumps, map(",".join, itertools.product(*states)))
        for i, (key, p) in enumerate(zip(keys, values, strict=True)):
            sys.stdout.write(",\n" * bool(i) + f"    {key}: {p!r}")
        print("\n  }\n}")
        return
    print(printable(",".join(targets)))
    texts = [list(map(printable, own)) for own in states]
    width = sum(max(map(len, own)) + 1 for own in texts) - 1
    for key, p in zip(map(",".join, itertools.product(*texts)), values, strict=True):
        sys.stdout.write(f"  {key:<{width}}  {p:.6g}\n")


def explain(options: Namespace) -> None:
    net = _static(options)
    evidence = _evidence(net, options.evidence, options.soft)
    states, log_evidence = net.most_probable(evidence), net.log_evidence(evidence)
    if options.json:
        print(json.dumps({"most_probable": states, "log_evidence": log_evidence}, indent=2))
    else:
        _print_pairs(states)
        print(f"\nLog-probability of the evidence: {log_evidence:.10g}")


def batch(options: Namespace) -> None:
    from mcmc_mpi.parallel.batch import joined
    from mcmc_mpi.parallel.connection import use_streams

    def read() -> Cases:
        _check_output(options)
        reading = Reading(net.graph, options.keep, options.numbers)
        return _noted(read_cases(reading, options.cases), "case")

    def write() -> None:
        assert result is not None
        with _output(options) as file:
            result.write_csv(file)
        if failed := np.isnan(result.values[:, 0]).sum():
            print(f"note: impossible cases, given as nan: {failed}", file=sys.stderr)

    paths = options.network, options.cases, options.output or "/dev/stdout"
    use_streams(set(map(descriptor_of, paths)))
    with contextlib.ExitStack() as stack:
        with blocking():  # MPI's start waits for a rank that Ctrl-C may have ended already.
            world = stack.enter_context(joined())
        net = world.from_root(lambda: _static(options))
        result = net.batch(
            world.on_root(read),
            list(dict.fromkeys(options.target)) or None,
            on_impossible=options.on_impossible,
            schedule=options.schedule,
        )
        with awaiting_output():
            world.on_root(write)


def series(options: Namespace) -> None:
    mode = options.mode or ("smooth" if options.steps is None else "predict")
    if options.steps is not None and mode != "predict":
        raise InputError("--steps goes with --mode predict.")
    _check_output(options)
    model = load(options.network)
    if not isinstance(model, DynamicNetwork):
        raise InputError(
            f"{options.network} is a static network. A series needs an XDSL file with a temporal "
            "plate; for separate cases, use `bn batch`."
        )
    sequence: Any = False if options.one_sequence else options.sequence
    cases = model.read(options.cases, keep=options.keep, numbers=options.numbers, sequence=sequence)
    _noted(cases, "slice")
    for name, state in _evidence(model.first, options.evidence, []).items():
        v = model.first.graph.index[name]
        if name not in model.static or v in cases.columns:
            raise InputError(f"--evidence is for static nodes not in the file, not {shown(name)}.")
        number = state_number(model.first.graph, v, state)
        cases.columns.append(v)
        cases.states = np.column_stack([cases.states, np.full(len(cases), number)])
    targets = list(dict.fromkeys(options.target)) or model.first.graph.names
    model.first.graph.find_all(targets)
    cases.labels = cases.labels or {"slice": range(len(cases))}

    if mode == "log-likelihood":
        log_likelihood = model.log_likelihood(cases)
        with _output(options) as file:
            print(repr(log_likelihood), file=file)
    elif mode == "path":
        rows = _path_rows(model, cases, targets)
        with _output(options) as file:
            write_csv(file, cases.labels, targets, rows)
    else:
        if mode == "predict":
            result = _prediction(model, cases, options.steps, targets)
        else:
            result = getattr(model, mode)(cases, targets)
        with _output(options) as file:
            result.write_csv(file)


def _path_rows(model: DynamicNetwork, cases: Cases, targets: list[str]) -> Iterator[list[str]]:
    found = model.most_probable(cases)
    paths, names = (found, cases.labels[cases.sequence]) if cases.sequences else ({"": found}, [])
    steps = {
        name: zip(*(itertools.repeat(path[n]) if n in model.static else path[n] for n in targets))  # noqa: B905
        for name, path in paths.items()
    }
    owners = names or itertools.repeat("", len(cases))
    return (list(map(spreadsheet_text, next(steps[name]))) for name in owners)


def _prediction(
    model: DynamicNetwork, cases: Cases, steps: int | None, targets: list[str]
) -> Posteriors:
    steps = 1 if steps is None else steps
    result = model.predict(cases, steps, targets)
    slices: Sequence[int] = range(len(cases), len(cases) + steps)
    if cases.sequences:
        slices = [len(rows) + step for rows in cases.sequences.values() for step in range(steps)]
    result.labels["slice"] = slices
    return result


def draw(options: Namespace) -> None:
    net = _static(options)
    picture = options.output or Path(options.network.removesuffix(".gz")).stem + ".png"
    evidence = _evidence(net, options.evidence, options.soft)
    _check_output(options)
    from mcmc_mpi.bayesnet import drawing

    drawing.file_type(picture)
    figure = net.draw(list(dict.fromkeys(options.target)), evidence)
    with writing():
        drawing.save(figure, picture)
    print(printable(picture))


def convert(options: Namespace) -> None:
    _check_output(options)
    net = _static(options)
    with writing():
        net.save(options.output)


def _static(options: Namespace) -> Network:
    net = load(options.network)
    if isinstance(net, Network):
        if options.slices is not None:
            raise InputError(f"--slices is for dynamic networks, and {options.network} is static.")
        return net
    if options.slices is None and net.slices is None:
        raise InputError(f"{options.network} is a dynamic network: give its length with --slices.")
    return net.unroll(options.slices)


def _evidence(net: Network, hard: list[str], soft: list[str]) -> dict[str, Any]:
    evidence: dict[str, Any] = {}
    for i, text in enumerate(hard + soft):
        # Both names and states may hold "=", as in ">=7.5".
        cuts = [at for at, character in enumerate(text) if character == "="]
        if not cuts:
            raise InputError(f"Evidence is written NODE=STATE, not {shown(text)}.")
        cut = next((at for at in cuts if text[:at].strip() in net.graph.index), cuts[0])
        name, value = text[:cut].strip(), text[cut + 1 :].strip()
        finding = value if i < len(hard) else value.split(",")
        net.graph.find(name)
        if evidence.setdefault(name, finding) != finding:
            raise InputError(f"Node {shown(name)} has two different pieces of evidence.")
    return evidence


def _print_pairs(pairs: Mapping[str, str], indent: str = "") -> None:
    width = max(len(printable(key)) for key in pairs)
    for key, value in pairs.items():
        print(f"{indent}{printable(key):<{width}}  {printable(value)}")


def _noted(cases: Cases, row: str) -> Cases:
    if cases.units_line:
        print(f"note: {cases.path}: line {cases.units_line} is read as units", file=sys.stderr)
    if lines := cases.empty_lines:
        listed = ", ".join(map(str, lines[:5])) + (" ..." if len(lines) > 5 else "")
        note = f"each empty row is a {row} with nothing observed: line {listed}"
        print(f"note: {cases.path}: {note}", file=sys.stderr)
    return cases


def _check_output(options: Namespace) -> None:
    """Fail before the work, and never write over an input."""
    if not options.output:
        return
    output = Path(options.output)
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {options.output}: there is no such folder.")
    for source in options.network, getattr(options, "cases", ""):
        if output.is_file() and os.path.isfile(source) and output.samefile(source):
            raise InputError(f"{options.output} is an input: choose another name for the output.")


@contextlib.contextmanager
def _output(options: Namespace) -> Iterator[TextIO]:
    if not options.output:
        with writing():
            yield _Printable() if sys.stdout.isatty() else sys.stdout
        return
    with (
        writing(),
        whole_file(options.output, None) as raw,
        io.TextIOWrapper(raw, "utf-8", newline="") as file,
    ):
        yield file


class _Printable(io.StringIO):
    def write(self, text: str) -> int:
        return sys.stdout.write("\n".join(map(printable, text.split("\n"))))
