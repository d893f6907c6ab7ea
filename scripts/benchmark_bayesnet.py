"""Time bayesnet beside pyAgrum through the public calls, and print each ratio by its target.

Each query has fresh evidence on 1 to 5 nodes and a fresh target. The peer is the fastest of
pyAgrum's exact engines, on one thread, reused, with the target set. Both sides answer the same
cases in alternating rounds, times are medians, and the answers are compared.
"""

import argparse
import csv
import gzip
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyagrum
import pyagrum.ktbn

from mcmc_mpi import bayesnet
from mcmc_mpi.bayesnet.generate import paper_network, random_tree
from mcmc_mpi.cli import bn

DATA = Path(__file__).parents[2] / "shared" / "data"
ENGINES = (pyagrum.VariableElimination, pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference)
# For all their marginals, a junction tree takes gigabytes and far longer than an elimination each.
TOO_WIDE = ("link", "munin1")
PARTS = ("query", "marginals", "smoothing", "batch", "pruning", "loading")
ROUNDS = 5


def to_pyagrum(net):
    """The same network, passed in memory because pyAgrum reads BIF in single precision."""
    peer = pyagrum.BayesNet()
    for name, node in net.nodes.items():
        peer.add(pyagrum.LabelizedVariable(name, name, list(node.states)))
    for name, node in net.nodes.items():
        for parent in reversed(node.parents):
            peer.addArc(parent, name)
        peer.cpt(name).fillWith(node.table.ravel().tolist())
    return peer


def random_cases(net, count, seed):
    """Pairs of a target and of evidence that is possible, having been simulated."""
    generator, names = np.random.default_rng(seed), list(net.nodes)
    cases = []
    for states in net.simulate(count, seed):
        target, *seen = generator.choice(len(names), generator.integers(2, 7), replace=False)
        evidence = {names[v]: net.nodes[names[v]].states[states[v]] for v in seen}
        cases.append((names[target], evidence))
    return cases


def peer_query(engine):
    def query(target, evidence):
        engine.eraseAllTargets()
        engine.addTarget(target)
        engine.setEvidence(evidence)
        engine.makeInference()
        return engine.posterior(target)

    return query


def peer_marginals(engine, names):
    def marginals(_, evidence):
        engine.setEvidence(evidence)
        engine.makeInference()
        return [engine.posterior(name) for name in names]

    def one_by_one(_, evidence):
        engine.setEvidence(evidence)
        for name in names:
            engine.eraseAllTargets()
            engine.addTarget(name)
            engine.makeInference()
            engine.posterior(name)

    return one_by_one if isinstance(engine, pyagrum.VariableElimination) else marginals


def engines(peer, kinds=ENGINES):
    made = [kind(peer) for kind in kinds]
    for engine in made:
        engine.setNumberOfThreads(1)
    return made


def race(functions, cases):
    """Each function's median seconds. The first case only warms up."""
    times = [[] for _ in functions]
    for function in functions:
        function(*cases[0])
    for start in range(1, ROUNDS + 1):
        for function, own in zip(functions, times, strict=True):
            for case in cases[start::ROUNDS]:
                began = CLOCK()
                function(*case)
                own.append(CLOCK() - began)
    return [statistics.median(own) for own in times]


def report(what, ours, theirs, target):
    ratio = theirs / ours
    verdict = "yes" if ratio >= target else "**no**"
    times = f"{ours * 1e3:.3g} | {theirs * 1e3:.3g}"
    print(f"| {what} | {times} | {ratio:.1f}× | {target:g}× | {verdict} |", flush=True)
    return ratio


def query_times(net):
    peer, cases = to_pyagrum(net), random_cases(net, 201, 1)
    rivals = [peer_query(engine) for engine in engines(peer)]
    ours, *theirs = race([net.query, *rivals], cases)
    for case in cases[:10]:
        np.testing.assert_allclose(
            list(net.query(*case).values()), rivals[0](*case).tolist(), atol=1e-9
        )
    return ours, min(theirs)


def query(papers, networks, _):
    for name, net in papers.items():
        report(f"One query, {name}", *query_times(net), 20)
    times = {name: query_times(net) for name, net in networks.items()}
    for name, pair in times.items():
        report(f"One query, {name}", *pair, 2)
    if times:
        means = map(statistics.geometric_mean, zip(*times.values(), strict=True))
        report("One query, geometric mean of the bnlearn networks", *means, 10)


def marginals(papers, networks, _):
    for name, net in (papers | networks).items():
        peer = to_pyagrum(net)
        kinds = ENGINES[:1] if name in TOO_WIDE else ENGINES
        rivals = [peer_marginals(engine, list(net.nodes)) for engine in engines(peer, kinds)]
        own = lambda _, evidence, net=net: net.marginals(evidence)  # noqa: E731
        ours, *theirs = race([own, *rivals], random_cases(net, 11, 2))
        report(f"All marginals, {name}", ours, min(theirs), 5)


def smoothing(*_):
    for linked, seen in (1, 1), (1, 5), (5, 5):
        model, length = paper_network(linked), 1000
        generator = np.random.default_rng(3)
        observed = list(model.first.nodes)[-seen:]
        series = [
            {name: str(generator.choice(["no", "yes"])) for name in observed} for _ in range(length)
        ]
        template = to_pyagrum(model.unroll(2))
        peer = pyagrum.ktbn.KTBN.fromBN(template)
        engine = pyagrum.ktbn.KTBNInference(peer)
        engine.addTarget("n1")

        def rival(engine=engine, series=series):
            engine.clearObservation()
            for t, row in enumerate(series):
                for name, state in row.items():
                    engine.addObservation(name, t, state)
            engine.makeInference(len(series))
            return engine.posteriors("n1")

        def own(model=model, series=series):
            return model.smooth(series, "n1")["n1"]

        np.testing.assert_allclose(own(), [table.tolist() for table in rival()], atol=1e-9)
        what = f"Smoothing 1,000 slices, {linked} linked, {seen} observed in each"
        report(what, *race([own, rival], [()] * (ROUNDS + 1)), 20)


def batch(_, networks, files):
    if "alarm" not in networks:
        return
    net, count, timed = networks["alarm"], 100_000, 2000
    names, generator = list(net.nodes), np.random.default_rng(4)
    target, table = "HYPOVOLEMIA", net.simulate(count, 4)
    keys = generator.random(table.shape)
    keys[:, names.index(target)] = 1
    table[keys.argsort().argsort() >= generator.integers(1, 6, (count, 1))] = -1
    rows = [
        {name: net.nodes[name].states[s] for name, s in zip(names, row, strict=True) if s >= 0}
        for row in table.tolist()
    ]
    peer = to_pyagrum(net)

    def loop(engine):
        answers = []
        for evidence in rows[:timed]:
            engine.setEvidence(evidence)
            engine.makeInference()
            answers.append(engine.posterior(target).tolist())
        return answers

    rivals = []
    for engine in engines(peer):
        engine.addTarget(target)
        rivals.append(lambda engine=engine: loop(engine))
    np.testing.assert_allclose(net.batch(table, target)[target][:timed], rivals[0](), atol=1e-9)
    with tempfile.TemporaryDirectory() as folder:
        cases, output = Path(folder, "cases.csv"), Path(folder, "out.csv")
        with cases.open("w", newline="") as file:
            writer = csv.DictWriter(file, names)
            writer.writeheader()
            writer.writerows(rows)
        command = ["batch", str(files["alarm"]), str(cases), "--target", target, "-o", str(output)]
        own = {
            "an array": lambda: net.batch(table, target),
            "a list of dicts": lambda: net.batch(rows, target),
            "`bn batch` from CSV to CSV, start-up aside": lambda: bn.main(command),
        }
        times = race([*own.values(), *rivals], [()] * 4)
        written = np.loadtxt(output, delimiter=",", skiprows=1)
    np.testing.assert_allclose(written, net.batch(table, target).values, atol=1e-12)
    for form, ours in zip(own, times, strict=False):
        what = f"100,000 cases on alarm, {form} (peer scaled from {timed:,})"
        report(what, ours, min(times[len(own) :]) * count / timed, 100)


def pruning(papers, *_):
    targets = [(name, net, 3) for name, net in papers.items()]
    for name, net, target in [*targets, ("tree of 10,000", random_tree(10_000), 100)]:
        full = lambda *case, net=net: net.query(*case, method="bp")  # noqa: E731
        times = race([net.query, full], random_cases(net, 301, 5))
        report(f"`dbp` against our `bp`, {name}", *times, target)


def loading(_, __, files):
    with tempfile.TemporaryDirectory() as folder:
        for name, file in files.items():
            plain = Path(folder, f"{name}.bif")
            plain.write_bytes(gzip.decompress(file.read_bytes()))
            try:
                times = race([bayesnet.load, pyagrum.loadBN], [(str(plain),)] * (ROUNDS + 1))
            except pyagrum.GumException:
                print(f"| Loading {name} | | pyAgrum cannot read it | | | |")
            else:
                report(f"Loading {name}", *times, 0.5)


def main():
    global CLOCK
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="holds networks/bnlearn/*.bif.gz")
    parser.add_argument("--only", choices=PARTS, action="append", help="may be repeated")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    options = parser.parse_args()
    CLOCK = time.thread_time if options.cpu else time.perf_counter
    pyagrum.setNumberOfThreads(1)
    found = sorted(options.data.glob("networks/bnlearn/*.bif.gz"))
    files = {file.name.partition(".")[0]: file for file in found}
    if not files:
        print(f"No bnlearn networks under {options.data}: their rows are left out.\n")
    networks = {name: bayesnet.load(file) for name, file in files.items()}
    papers = {f"38 × 3, {linked} linked": paper_network(linked).unroll() for linked in (1, 5)}
    print("| What | Ours, ms | Peer, ms | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for part in options.only or PARTS:
        globals()[part](papers, networks, files)


if __name__ == "__main__":
    main()
