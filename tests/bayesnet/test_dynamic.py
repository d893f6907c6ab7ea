"""Dynamic networks against their unrolled form."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings

import mcmc_mpi as mm
from mcmc_mpi.bayesnet import DynamicNetwork, ImpossibleEvidence, TooLarge
from mcmc_mpi.examples import dynamic_network
from tests.bayesnet.oracle import (
    WET,
    assert_close,
    assert_same_network,
    generators,
    random_definition,
    random_evidence,
    random_table,
)

TWO = ["no", "yes"]
STICKY = {"rain": (["rain[-1]"], [[0.7, 0.3], [0.4, 0.6]])}


def random_model(generator):
    zeros, transition = generator.choice([0, 0, 0.3]), {}
    static = random_definition(generator, 2, "s", zeros=zeros) if generator.random() < 0.5 else {}
    first = random_definition(generator, generator.integers(1, 5), earlier=static, zeros=zeros)
    states = {name: entry[0] for name, entry in (static | first).items()}
    for name in first:
        if generator.random() < 0.7:
            choices = [*static, *(f"{node}[-1]" for node in first), *first[name][1]]
            parents = [parent for parent in dict.fromkeys(choices) if generator.random() < 0.4]
            shape = [len(states[node.removesuffix("[-1]")]) for node in (*parents, name)]
            transition[name] = (parents, random_table(generator, shape, zeros))
    return DynamicNetwork(first, transition, static), first, static


def at(model, name, t):
    return name if name in model.static else f"{name}[{t}]"


def flattened(model, rows):
    return {at(model, name, t): row[name] for t, row in enumerate(rows) for name in row}


@settings(max_examples=120)
@given(generators)
def test_every_question_matches_the_unrolled_network(generator):
    model, first, static = random_model(generator)
    rows = [random_evidence(generator, first, 0.1) for _ in range(generator.integers(1, 6))]
    rows[generator.integers(len(rows))] |= random_evidence(generator, static)
    names = [name for name in model.first.nodes if generator.random() < 0.6]
    net, evidence = model.unroll(len(rows) + 2), flattened(model, rows)
    if not net.is_possible(evidence):
        for question in model.filter, model.smooth, model.log_likelihood, model.most_probable:
            with pytest.raises(ImpossibleEvidence):
                question(rows)
        assert model.likelihood(rows)() == -math.inf
        return

    def expected(name, t, known):
        return list(net.query(at(model, name, t), flattened(model, known)).values())

    filtered, smoothed = model.filter(rows, names), model.smooth(rows, names)
    online = model.online(names)
    for t, row in enumerate(rows):
        latest = online.update(row)
        for name in names:
            assert_close(filtered[name][t], expected(name, t, rows[: t + 1]))
            assert_close(latest[name], filtered[name][t])
            assert_close(smoothed[name][t], expected(name, t, rows))
    for ahead in model.predict(rows, 2, names), online.predict(2):
        for name in names:
            assert_close(ahead[name], [expected(name, len(rows) + k, rows) for k in (0, 1)])
    for found in model.log_likelihood(rows), online.log_likelihood, model.likelihood(rows)():
        assert_close(found, net.log_evidence(evidence))

    net, path = model.unroll(len(rows)), model.most_probable(rows)
    chosen = {name: path[name] for name in static}
    chosen |= {f"{name}[{t}]": state for name in first for t, state in enumerate(path[name])}

    def score(states):
        total = net.log_evidence(states)
        for name, value in evidence.items():
            if isinstance(value, str):
                assert states[name] == value
            else:
                total += math.log(value[net.nodes[name].states.index(states[name])])
        return total

    assert_close(score(chosen), score(net.most_probable(evidence)), 1e-10)


def test_a_static_parent_recovers_from_beyond_underflow():
    model = DynamicNetwork({"wet": WET["wet"]}, {}, static={"rain": (TWO, [], [0.5, 0.5])})
    series = {"wet": ["no"] * 5000 + ["yes"] * 5001}
    assert_close(model.filter(series, "rain")["rain"][-1], [0.1, 0.9], 1e-8)
    assert_close(model.smooth(series, "rain")["rain"], [[0.1, 0.9]] * 10_001, 1e-8)
    expected = 5000 * math.log(0.09) + math.log(0.5)
    assert model.log_likelihood(series) == pytest.approx(expected, 1e-12)
    assert model.most_probable(series)["rain"] == "yes"
    online = model.online("rain")
    for state in ["no"] * 400 + ["yes"] * 401:
        latest = online.update({"wet": state})
    assert_close(latest["rain"], [0.1, 0.9], 1e-10)
    assert online.log_likelihood == pytest.approx(400 * math.log(0.09) + math.log(0.5), 1e-12)


def test_online_filtering_takes_constant_memory_and_survives_an_error():
    stuck = {"rain": (["rain[-1]"], [[0.7, 0.3], [0, 1]])}
    online = DynamicNetwork(WET, stuck).online()
    online.update({"rain": "yes"})
    with pytest.raises(ImpossibleEvidence, match="slice 1"):
        online.update({"rain": "no"})
    tracemalloc.start()
    sizes = []
    for _ in range(3):
        for _ in range(200):
            online.update({"wet": "yes"})
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 1600
    assert online.slices == 601
    assert online.log_likelihood == pytest.approx(math.log(0.2) + 600 * math.log(0.9))


def test_observations_in_every_form():
    model = DynamicNetwork(WET, STICKY)
    expected = model.smooth([{"wet": "yes"}, {}, {"wet": "no"}]).values
    for form in (
        [{"wet": "yes"}, None, {"wet": "no"}],
        {"wet": ["yes", None, "no"]},
        {"wet": np.array([[0, 1], [1, 1], [1, 0]], float)},
        np.array([[-1, 1], [-1, -1], [-1, 0]]),
        model.read(np.array([1, np.nan, 0]), columns=["wet"]),
    ):
        assert_close(model.smooth(form).values, expected)
    assert model.log_likelihood([]) == 0
    assert_close(model.predict([], 1, "rain")["rain"], [[0.8, 0.2]])
    assert_same_network(pickle.loads(pickle.dumps(model)).unroll(3), model.unroll(3))


def test_the_likelihood_of_other_tables():
    rows = [{"wet": state} for state in ("yes", "no", None, "yes")]
    likelihood = DynamicNetwork(WET, STICKY).likelihood(rows)
    step, sensor, start = [[0.5, 0.5], [0.1, 0.9]], [[0.6, 0.4], [0.3, 0.7]], [0.1, 0.9]
    other = DynamicNetwork(
        {"rain": (TWO, [], start), "wet": (TWO, ["rain"], sensor)}, {"rain": (["rain[-1]"], step)}
    )
    found = likelihood({"rain": step, "wet": sensor}, first={"rain": start})
    assert_close(found, other.log_likelihood(rows))
    assert_close(likelihood(), DynamicNetwork(WET, STICKY).log_likelihood(rows))
    with pytest.raises(mm.InputError, match="sum 1"):
        likelihood({"wet": [[1, 1], [0, 1]]})


def test_only_the_part_of_the_interface_that_matters_is_carried():
    first = {f"x{i}": WET["rain"] for i in range(60)}
    model = DynamicNetwork(first, {name: ([f"{name}[-1]"], STICKY["rain"][1]) for name in first})
    assert_close(model.filter([{"x0": "yes"}, {}], "x0")["x0"][1], [0.4, 0.6])
    with pytest.raises(TooLarge, match="would need"):
        model.filter([{"x0": "yes"}])


@pytest.mark.parametrize(
    ("transition", "message"),
    [
        ({"rian": STICKY["rain"]}, "Did you mean 'rain'"),
        ({"rain": (["rain[-2]"], STICKY["rain"][1])}, r"Did you mean 'rain\[-1\]'"),
        ({"rain": (["wet"], STICKY["rain"][1])}, "In the transition: The arcs form a cycle"),
        ({"rain": (["rain[-1]"], [0.5, 0.5])}, "In the transition: The table of 'rain'"),
    ],
)
def test_bad_transitions(transition, message):
    with pytest.raises(mm.InputError, match=message):
        DynamicNetwork(WET, transition)


def test_the_example_recovers_its_probabilities():
    result = mm.sample(
        dynamic_network.model, sampler="ram", chains=4, warmup=600, draws=600, seed=1, quiet=True
    )
    for name, truth in dynamic_network.TRUTH.items():
        assert result[name].std() < 0.08
        assert abs(result[name].mean() - truth) < 4 * result[name].std()


def test_one_likelihood_on_a_static_node_counts_once():
    model = DynamicNetwork({"wet": WET["wet"]}, {}, static={"rain": WET["rain"]})
    found = model.smooth({"wet": [None] * 5, "rain": {"no": 1, "yes": 4}}, "rain")
    assert_close(found["rain"], [[0.5, 0.5]] * 5)


def test_a_static_question_points_to_unroll():
    with pytest.raises(AttributeError, match=r"use unroll\(slices\).query"):
        DynamicNetwork(WET, STICKY).query("rain")
