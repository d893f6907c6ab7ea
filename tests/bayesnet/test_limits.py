"""Very deep, very wide and very unlikely cases, and bad input."""

import math
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mcmc_mpi import InputError
from mcmc_mpi.bayesnet import DynamicNetwork, Network, TooLarge
from mcmc_mpi.bayesnet.generate import random_tree
from tests.bayesnet.oracle import WET, assert_close, assert_same_network, random_table

TWO = ["no", "yes"]
COIN = (TWO, [], [0.5, 0.5])


def chain(length, step):
    step = np.array(step)
    nodes = {f"x{i}": (TWO, [f"x{i - 1}"], step) for i in range(length - 1, 0, -1)}
    return Network(nodes | {"x0": COIN})


def grid(side):
    generator, nodes = np.random.default_rng(0), {}
    for i, j in np.ndindex(side, side):
        parents = [f"{i - 1},{j}"] * (i > 0) + [f"{i},{j - 1}"] * (j > 0)
        nodes[f"{i},{j}"] = (TWO, parents, random_table(generator, [2] * (len(parents) + 1)))
    return Network(nodes)


def test_a_chain_100_000_deep():
    net, last = chain(100_000, [[1 - 1e-5, 1e-5], [1e-5, 1 - 1e-5]]), "x99999"
    same = (1 + (1 - 2e-5) ** 99_999) / 2
    for method in "dbp", "bp":
        assert_close(net.query("x0", {last: "yes"}, method), [1 - same, same], 1e-10)
    assert set(net.most_probable({last: "yes"}).values()) == {"yes"}


def test_10_000_observations_that_first_mislead():
    """After the first half, one class is less likely than a double can hold. It then wins."""
    sensors = {f"s{i}": (TWO, ["class"], [[0.9, 0.1], [0.1, 0.9]]) for i in range(10_001)}
    net = Network({"class": COIN} | sensors)
    evidence = {name: TWO[i >= 5000] for i, name in enumerate(sensors)}
    for found in net.query("class", evidence), net.marginals(evidence)["class"]:
        assert_close(found, [0.1, 0.9], 1e-10)
    assert net.log_evidence(evidence) == pytest.approx(5000 * math.log(0.09) + math.log(0.5), 1e-13)
    assert net.most_probable(evidence)["class"] == "yes"


def test_a_session_recomputes_only_what_the_evidence_touches():
    net = chain(2000, [[0.9, 0.1], [0.2, 0.8]])
    session = net.session({"x3": "yes"})
    session.query("x1000")
    before = session.messages
    session.query("x1000")
    assert session.messages == before > 2000
    session.observe("x1002", "no")
    assert_close(session.query("x1000"), list(net.query("x1000", session.evidence).values()))
    session.retract("x1002")
    assert_close(session.query("x1000"), list(net.query("x1000", {"x3": "yes"}).values()))
    assert session.messages - before < 20


def test_a_query_too_large_is_refused_with_its_size(monkeypatch):
    net = grid(60)
    for question in lambda: net.query("59,59"), lambda: net.query("1,1", method="bp"):
        with pytest.raises(TooLarge, match=r"would need at least [\d.e+]+ PB"):
            question()
    assert sum(net.query("2,2", {"0,1": "yes"}).values()) == pytest.approx(1)
    with pytest.raises(TooLarge, match="would need"):
        net.query([f"0,{j}" for j in range(50)])
    monkeypatch.setenv("MCMC_MPI_BN_MEMORY_GB", "0.02")
    with pytest.raises(
        TooLarge, match=r"would need [\d.]+ [MG]B of memory, and the limit is 20 MB"
    ):
        net.query("21,21")


def peak_of(question):
    question()  # It may have to be compiled.
    tracemalloc.start()
    try:
        question()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["joint", "simulate", "smooth", "path", "batch"])
def test_all_that_an_answer_takes_is_counted(monkeypatch, kind):
    net = chain(17, [[0.9, 0.1], [0.2, 0.8]])
    model = DynamicNetwork(WET, {"rain": (["rain[-1]"], [[0.7, 0.3], [0.4, 0.6]])})
    series = model.read(np.zeros((500_000, 1), int), ["wet"])
    question = {
        "joint": lambda: net.query(list(net.nodes)),
        "simulate": lambda: net.simulate(100_000),
        "smooth": lambda: model.smooth(series),
        "path": lambda: model.most_probable(series),
        "batch": lambda: net.batch(series.states[:100_000], columns=["x0"]),
    }[kind]
    monkeypatch.setenv("MCMC_MPI_BN_MEMORY_GB", str(0.9 * peak_of(question) / 1e9))
    with pytest.raises(TooLarge):
        question()


def test_logarithms_take_the_room_of_plain_arithmetic():
    rare = {f"s{i}": (TWO, ["0,0"], [[1, 1e-90], [1, 2e-90]]) for i in range(5)}
    nodes = dict(grid(14).nodes) | rare
    plain, in_logs = (
        peak_of(lambda seen=seen: Network(nodes).query("13,13", dict.fromkeys(rare, seen), "bp"))
        for seen in TWO
    )
    assert 2**24 < in_logs < 1.2 * plain


def test_threads_and_pickling():
    net = random_tree(300)
    cases = [(f"n{i}", {f"n{301 - i}": "yes"}) for i in range(1, 301)] * 5
    expected = [net.query(*case) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda case: net.query(*case), cases)) == expected
    assert_same_network(pickle.loads(pickle.dumps(net)), net)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"rain": (TWO, ["wet"], [[1, 0], [0, 1]])}, "cycle: 'rain' -> 'wet' -> 'rain'"),
        ({"wet": (TWO, ["wet"], [[1, 0], [0, 1]])}, "cycle: 'wet' is its own parent"),
        ({"wet": (TWO, ["Rian"], [[1, 0], [0, 1]])}, "no node 'Rian'. Did you mean 'rain'"),
        ({"wet": (TWO, ["rain", "rain"], np.full((2, 2, 2), 0.5))}, "parent 'rain' twice"),
        ({"wet": (TWO, ["rain"], [0.5, 0.5])}, "'wet' has 2 numbers.* need 4"),
        ({"wet": (TWO, ["rain"], [[1, 0], [0.5, 0.4]])}, "given 'rain' = 'yes' sum to 0.9"),
        ({"wet": (TWO, ["rain"], [[1, 0], [1]])}, "not an array of numbers"),
        ({"rain": (TWO, [], [1.5, -0.5])}, "not negative"),
        ({"rain": (TWO, [], [math.nan, 1])}, "finite"),
        ({"rain": (["no", "no"], [], [0.5, 0.5])}, "state 'no' twice"),
        ({"wet": (TWO, "rain", [[1, 0], [0, 1]])}, "list of parents"),
    ],
)
def test_bad_definitions(changed, message):
    with pytest.raises(InputError, match=message):
        Network(WET | changed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Rain",), "Did you mean 'rain'"),
        (("rain", {"wte": "yes"}), "Did you mean 'wet'"),
        (("rain", {"wet": "Yes"}), "'wet' has no state 'Yes'. Did you mean 'yes'"),
        (("rain", {"wet": 2}), "no state 2"),
        (("rain", {"wet": [1, 2, 3]}), "each of its 2 states"),
        (("rain", {"wet": {"yes": 1}}), "each of its 2 states"),
        (("rain", {"wet": [-1, 2]}), "not negative"),
        (("rain", {"wet": [0, 0]}), "impossible"),
        (("rain", ["wet"]), "must map nodes to states"),
        ((["rain", "rain"],), "named twice"),
        (("rain", {}, "loopy"), "'dbp' or 'bp'"),
    ],
)
def test_bad_questions(arguments, message):
    with pytest.raises(InputError, match=message):
        Network(WET).query(*arguments)


def test_a_number_is_never_taken_for_a_position_among_numbered_states():
    net = Network({"die": (["1", "2", "3"], [], [0.2, 0.3, 0.5])})
    assert net.query("die", {"die": 1})["1"] == 1
    with pytest.raises(InputError, match="no state 0"):
        net.query("die", {"die": 0})


@pytest.mark.parametrize("corner", [{}, {"12,12": "yes"}, {"12,12": [0.2, 3]}])
def test_a_wide_network_is_answered_in_parts(corner):
    """Its whole tree is costly, so marginals and sessions go by pruned queries."""
    generator, nodes = np.random.default_rng(1), dict(grid(13).nodes)
    for i in range(12):
        nodes[f"end{i}"] = (TWO, [f"12,{i}", f"{i},12"], random_table(generator, [2, 2, 2]))
    net, evidence = Network(nodes), {"3,4": "no"} | corner
    assert not net.engine.tree_is_modest(False)
    session, expected = net.session(evidence), net.marginals(evidence, "bp")
    for name, found in session.marginals().items():
        assert_close(found, list(expected[name].values()))
    assert_close(session.query("5,5"), list(expected["5,5"].values()))
    assert_close(session.log_evidence(), net.log_evidence(evidence, "bp"))
