"""Static networks against enumeration and against pyAgrum."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given, settings

from mcmc_mpi.bayesnet import ImpossibleEvidence, Network
from mcmc_mpi.bayesnet.evidence import findings
from mcmc_mpi.bayesnet.one_off import query_once
from tests.bayesnet.oracle import (
    BNLEARN,
    WET,
    assert_close,
    bnlearn,
    generators,
    joint,
    needs_data,
    posterior,
    random_definition,
    random_evidence,
    random_table,
)

TWO = ["no", "yes"]


@settings(max_examples=200)
@given(generators)
def test_every_question_matches_enumeration(generator):
    definition = random_definition(generator)
    net, names = Network(definition), list(definition)
    for soft in 0.0, 0.2, 0.0:
        evidence = random_evidence(generator, definition, soft)
        table = joint(definition, evidence)
        several = [str(name) for name in generator.permutation(names)[:3]]
        questions = [
            functools.partial(net.query, names[0]),
            functools.partial(net.query, several),
            net.marginals,
            net.log_evidence,
        ]
        assert net.is_possible(evidence) == (table.sum() > 0)
        if not table.sum():
            for question in questions:
                for method in "dbp", "bp":
                    with pytest.raises(ImpossibleEvidence):
                        question(evidence, method)
            for question in net.most_probable, functools.partial(query_once, net, names[0]):
                with pytest.raises(ImpossibleEvidence):
                    question(evidence)
            continue
        expected = {name: posterior(definition, evidence, name) for name in names}
        for method in "dbp", "bp":
            marginals = net.marginals(evidence, method)
            for name in names:
                assert_close(net.query(name, evidence, method), expected[name])
                assert_close(marginals[name], expected[name])
            together = net.query(several, evidence, method)
            assert_close(together, posterior(definition, evidence, *several))
            assert_close(net.log_evidence(evidence, method), math.log(table.sum()))
        assert_close(query_once(net, names[0], evidence), expected[names[0]])
        best = net.most_probable(evidence)
        position = tuple(definition[name][0].index(best[name]) for name in names)
        assert table[position] == pytest.approx(table.max(), rel=1e-12)


@settings(max_examples=60)
@given(generators)
def test_logarithms_give_the_same_answers(generator):
    """A very unlikely observation on a separate node sends the whole tree to logarithms."""
    definition = random_definition(generator, zeros=0.0)
    evidence = random_evidence(generator, definition)
    net = Network(definition | {"rare": (TWO, [], [1.0, 1e-250])})
    marginals = net.marginals(evidence | {"rare": "yes"}, "bp")
    for name in definition:
        assert_close(marginals[name], posterior(definition, evidence, name))
    expected = math.log(joint(definition, evidence).sum()) + math.log(1e-250)
    assert_close(net.log_evidence(evidence | {"rare": "yes"}), expected)


def test_large_cliques_and_many_states():
    generator = np.random.default_rng(0)
    cards = {"a": 300, "b": 7, "c": 5, "d": 11, "e": 2, "f": 3}
    parents = {"c": "ab", "d": "ac", "e": "bdc", "f": "eab"}
    definition = {}
    for name, card in cards.items():
        own = list(parents.get(name, ""))
        table = random_table(generator, [*map(cards.get, own), card])
        definition[name] = ([f"s{i}" for i in range(card)], own, table)
    net, evidence = Network(definition), {"f": "s1"}
    for name, found in net.marginals(evidence, "bp").items():
        assert_close(found, posterior(definition, evidence, name))
        assert_close(net.query(name, evidence), posterior(definition, evidence, name))


@settings(max_examples=80)
@given(generators)
def test_a_session_follows_its_evidence(generator):
    definition = random_definition(generator)
    session, evidence, names = Network(definition).session(), {}, list(definition)
    for _ in range(10):
        name = names[generator.integers(len(names))]
        value = random_evidence(generator, {name: definition[name]}, soft=0.4).get(name)
        if value is None:
            session.retract(name)
            evidence.pop(name, None)
        else:
            session.observe(name, value)
            evidence[name] = value
        assert session.evidence == evidence
        target, total = names[generator.integers(len(names))], joint(definition, evidence).sum()
        if total:
            assert_close(session.query(target), posterior(definition, evidence, target))
            assert_close(session.log_evidence(), math.log(total))
        else:
            with pytest.raises(ImpossibleEvidence):
                session.query(target)
    session.retract()
    assert_close(session.marginals()[names[0]], posterior(definition, {}, names[0]))
    assert_close(session.query(names[:2]), posterior(definition, {}, *names[:2]))


def test_the_documented_call():
    net = Network(WET)
    assert net.query("rain", {"wet": "yes"}) == pytest.approx({"no": 8 / 26, "yes": 18 / 26})
    assert net.query(["wet", "rain"])["yes", "no"] == pytest.approx(0.08)
    assert net.query("rain", {"wet": {"yes": 1, "no": 0}}) == net.query("rain", {"wet": 1})
    assert net.query("rain", {"wet": None}) == net.query("rain")


def node(parents, *yes):
    table = np.reshape(yes, [2] * len(parents))
    return TWO, parents, np.stack([1 - table, table], axis=-1)


def assert_exact_where_the_path_is_not(definition, path_only, target, evidence):
    truth = posterior(definition, evidence, target)
    assert abs(posterior(path_only, evidence, target) - truth).max() > 0.02
    for method in "dbp", "bp":
        assert_close(Network(definition).query(target, evidence, method), truth)


def test_a_root_off_the_path_supplies_its_prior():
    tree = {
        "root": node([], 0.1),
        "fork": node(["root"], 0.15, 0.8),
        "seen": node(["fork"], 0.3, 0.8),
        "asked": node(["fork"], 0.2, 0.9),
    }
    path_only = tree | {"fork": node([], 0.5)}
    assert_exact_where_the_path_is_not(tree, path_only, "asked", {"seen": "yes"})
    assert Network(tree).relevant("asked", {"seen": "yes"}) == list(tree)


def test_both_paths_of_a_diamond_count():
    diamond = {
        "top": node([], 0.4),
        "left": node(["top"], 0.3, 0.6),
        "right": node(["top"], 0.1, 0.9),
        "bottom": node(["left", "right"], 0.05, 0.7, 0.3, 0.95),
    }
    one_path = diamond | {"right": node([], 0.42)}
    assert_exact_where_the_path_is_not(diamond, one_path, "top", {"bottom": "yes"})


def test_two_nodes_linked_through_time_make_loops():
    ladder = {"a0": node([], 0.5), "b0": node(["a0"], 0.2, 0.8)}
    for t in 1, 2:
        ladder[f"a{t}"] = node([f"a{t - 1}"], 0.1, 0.9)
        ladder[f"b{t}"] = node([f"a{t}", f"b{t - 1}"], 0.05, 0.6, 0.5, 0.95)
    one_path = ladder | {"a1": node([], 0.5), "a2": node([], 0.5)}
    assert_exact_where_the_path_is_not(ladder, one_path, "b2", {"b0": "yes"})


def test_pruning_drops_barren_and_separated_nodes():
    chain = {"a": node([], 0.3)} | {c: node([p], 0.2, 0.7) for p, c in ("ab", "bc", "cd", "de")}
    assert Network(chain).relevant("d", {"a": "no", "b": "yes"}) == ["c", "d"]


def test_impossible_evidence_is_refused_though_separated_from_the_query():
    net = Network(WET | {"a": node([], 0.5), "b": node(["a"], 0, 1), "c": node(["a"], 0, 1)})
    assert net.relevant("rain", {"b": "yes", "c": "no"}) == ["rain"]
    with pytest.raises(ImpossibleEvidence, match="'b' = 'yes', 'c' = 'no'"):
        net.query("rain", {"b": "yes", "c": "no"})


@needs_data
@pytest.mark.parametrize("name", BNLEARN)
def test_bnlearn_networks_match_pyagrum(name):
    pyagrum = pytest.importorskip("pyagrum")
    from scripts.benchmark_bayesnet import peer_query, random_cases, to_pyagrum

    net = bnlearn(name)
    peer = to_pyagrum(net)
    rival, cases = peer_query(pyagrum.VariableElimination(peer)), random_cases(net, 20, 0)
    for target, evidence in cases:
        assert_close(net.query(target, evidence), rival(target, evidence).tolist())
    evidence = cases[0][1]
    methods = ["dbp"] if name in ("barley", "link", "munin1") else ["dbp", "bp"]
    for marginals in (
        *(net.marginals(evidence, m) for m in methods),
        net.session(evidence).marginals(),
    ):
        for target, _ in cases[::2]:
            assert_close(marginals[target], rival(target, evidence).tolist())
    lazy = pyagrum.LazyPropagation(peer)
    if len(net) < 40:
        lazy.setEvidence(evidence)
        assert_close(net.log_evidence(evidence), math.log(lazy.evidenceProbability()), 1e-10)


@settings(max_examples=40)
@given(generators)
def test_marginals_that_share_pruned_trees(generator):
    definition = random_definition(generator, 9)
    evidence = random_evidence(generator, definition)
    net = Network(definition)
    if net.is_possible(evidence):
        with pytest.MonkeyPatch.context() as patch:  # So that small networks count as costly.
            patch.setattr("mcmc_mpi.bayesnet.plan.Plan.search_cost", 0.01)
            patch.setattr("mcmc_mpi.bayesnet.engine._SHARED_GROWTH", generator.choice([1.1, 9]))
            patch.setattr(net.engine, "ask", lambda *_: -math.inf)
            given = findings(net.graph, evidence)
            found = net.engine._pruned_marginals(given, range(len(net)), math.inf)
        assert_close(
            found, np.concatenate([posterior(definition, evidence, n) for n in definition])
        )
