"""Readers against known tables, their messages, and what they make of damaged files."""

import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcmc_mpi import InputError
from mcmc_mpi.bayesnet import DynamicNetwork, Network, load
from tests.bayesnet.oracle import (
    DATA,
    UMBRELLA,
    assert_close,
    assert_same_network,
    bnlearn,
    generators,
    needs_data,
    random_definition,
)

EXPECTED = Network(
    {
        "a": (["<5", "12+"], [], [0.25, 0.75]),
        "b": (["x", "y", "z"], [], [0.5, 0.25, 0.25]),
        "c": (["on", "off"], ["a", "b"], [1, 0, 0.5, 0.5, 0.125, 0.875, 0.5, 0.5, 0, 1, 0.5, 0.5]),
    }
)
BIF = """network test { property a remark }
variable a { type discrete [ 2 ] { <5, 12+ }; property see http://example.org
}
variable "b" { /* three
  states */ property note = "a; b } c"
  type discrete[3] { "x" "y" "z" }; }
variable c { type discrete[2] { on off }; }
probability ( a ) { table 0.25, 0.75; }
probability ( "b" ) { default .5 .25 2.5E-1; }
probability ( c | a, b ) {
  (12+, y) 0, 1;  // Out of order.
  default 0.5, 0.5;
  (<5, x) 1, 0;
  (<5, z) 0.125, 0.875;
}
"""
FLAT = BIF.split("probability ( c")[0] + (
    "probability ( c a b ) { table 1 .5 .125 .5 0 .5  0 .5 .875 .5 1 .5; }"
)
NET = """net { node_size = (80 40); }
discrete node a { label = "50% {sure}"; states = ("<5" "12+"); }
node b { states = ("x" "y" "z"); } % A comment.
node c { states = ("on" "off"); }
potential (a) { data = (1 3); }
potential (b |) { data = (2 1 1); experience = 4; }
potential (c | a b) {
  data = (((1 0) (1 1) (1 7))
          ((1 1) (0 1) (1 1)));
}
"""
XML = """<?xml version="1.0"?><BIF VERSION="0.3"><NETWORK><NAME>test</NAME>
<VARIABLE TYPE="nature"><NAME>a</NAME><OUTCOME>&lt;5</OUTCOME><OUTCOME>12+</OUTCOME></VARIABLE>
<VARIABLE><NAME>b</NAME><OUTCOME>x</OUTCOME><OUTCOME>y</OUTCOME><OUTCOME>z</OUTCOME></VARIABLE>
<VARIABLE><NAME>c</NAME><OUTCOME>on</OUTCOME><OUTCOME>off</OUTCOME><PROPERTY/></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.25 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.5 <!-- half --> 0.25 0.25</TABLE></DEFINITION>
<DEFINITION><FOR>c</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN>
<TABLE>1 0 .5 .5 .125 .875 .5 .5 0 1 .5 .5</TABLE></DEFINITION>
</NETWORK></BIF>"""
XDSL = """<smile id="test"><nodes>
<cpt id="a"><state id="&lt;5"/><state id="12+"/><probabilities>0.25 0.75</probabilities></cpt>
<cpt id="b"><state id="x"/><state id="y"/><state id="z"/>
<probabilities>0.5 0.25 0.25</probabilities></cpt>
<cpt id="c"><state id="on"/><state id="off"/><parents>a b</parents>
<probabilities>1 0 .5 .5 .125 .875 .5 .5 0 1 .5 .5</probabilities></cpt>
</nodes><extensions><genie/></extensions></smile>"""
SAMPLES = {"bif": BIF, "flat.bif": FLAT, "net": NET, "xml": XML, "xdsl": XDSL}
EVERY = SAMPLES | {"time.xdsl": UMBRELLA}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")

    def read(ending, text):
        (folder / f"n.{ending}").write_bytes(text.encode() if isinstance(text, str) else text)
        return load(folder / f"n.{ending}")

    read.folder = folder
    return read


@pytest.mark.parametrize("ending", SAMPLES)
def test_each_format_gives_the_same_network(read, ending):
    text = SAMPLES[ending]
    assert_same_network(read(ending, text), EXPECTED)
    assert_same_network(read(ending.upper(), "\ufeff" + text.replace("\n", "\r\n")), EXPECTED)
    assert_same_network(read(f"{ending}.gz", gzip.compress(text.encode())), EXPECTED)


def test_less_usual_spellings(read):
    assert_same_network(
        read("net", NET.replace("net {", "class n {").replace("; }", ";", 1) + "}"), EXPECTED
    )
    assert_same_network(read("net", NET.replace("comment", "Køge").encode("latin-1")), EXPECTED)
    spaced = read("bif", BIF.replace("12+", "very (12) high"))
    assert spaced.nodes["a"].states == ("<5", "very (12) high")
    numbered = NET.replace(
        '("x" "y" "z");', '("" "" ""); subtype = number; state_values = (1 2 4);'
    )
    assert read("net", numbered).nodes["b"].states == ("1", "2", "4")
    fixed = """<deterministic id="d"><state id="u"/><state id="v"/><parents>b</parents>
        <resultingstates>v u v</resultingstates></deterministic></nodes>"""
    assert_close(read("xdsl", XDSL.replace("</nodes>", fixed)).query("d"), [0.25, 0.75])


def test_temporal_arcs_follow_the_static_parents(read):
    model = read("xdsl", UMBRELLA)
    assert (model.static, model.slices) == (("place",), 4)
    step = model.unroll().nodes["rain[3]"]
    assert step.parents == ("place", "rain[2]")
    assert_close(step.table[..., 0], [[0.75, 0.4], [0.2, 0.05]])


@pytest.mark.parametrize(
    ("ending", "old", "new", "message"),
    [
        ("bif", "(<5, x)", "(<5, X)", "line 13: .*'b' has no state 'X'. Did you mean 'x'"),
        ("bif", "c | a, b", "c | aa, b", "line 10: .*no node 'aa'. Did you mean 'a'"),
        (
            "bif",
            "( a ) { table",
            "( a | c ) { default",
            "line 8: The arcs form a cycle: 'a' -> 'c'",
        ),
        ("bif", "0.25, 0.75", "0.25", "line 8: The table of 'a' needs 2 numbers here, not 1"),
        ("bif", "0.25, 0.75", "0.25, O.75", "line 8: The table of 'a' holds 'O.75'"),
        ("bif", "0.125", "0.5", "line 10: .*'c' given 'a' = '<5', 'b' = 'z' sum to 1.375"),
        ("bif", "default 0.5, 0.5;", "", "line 10: The table of 'c' lacks the row .'<5', 'y'"),
        ("bif", "default 0.5, 0.5;", "property function max;", "line 10: Node 'c' is a noisy-max"),
        ("bif", "(<5, z)", "(<5, x)", "line 14: Node 'c' has this row twice"),
        ("bif", "discrete[2] { on off }", "continuous", "line 7: Node 'c' has type 'continuous'"),
        ("bif", "discrete[2]", "discrete[3]", "line 7: Node 'c' declares 3 states but lists 2"),
        ("bif", "probability ( a ) { table 0.25, 0.75; }", "", "line 2: Node 'a' has no table"),
        ("bif", "probability ( a )", "probabilty ( a )", "line 8: Expected .* found 'probabilty"),
        ("bif", "states */", "states", r"line 4: /\* is never closed"),
        ("net", "node b", "continuous node b", "line 3: 'continuous node b' is not supported"),
        ("net", "node b", "decision b", "line 3: 'decision b' is not supported"),
        ("net", "(1 7)", "(1)", "line 8: The table of 'c' needs 12 numbers here, not 11"),
        ("net", "(1 7)", "(0 0)", "line 7: .* sum to 0"),
        ("net", "data = (1 3)", "model_data = (if (a == 1, 1, 2))", "line 5: .*expressions"),
        ("net", "(c | a b)", "(c | a B)", "line 7: .*Did you mean 'b'"),
        ("xml", '"nature"', '"utility"', "line 2: Node 'a' has type 'utility'"),
        ("xml", "<GIVEN>b", "<GIVEN>B", "line 7: .*Did you mean 'b'"),
        ("xml", "<GIVEN>b</GIVEN>", "<GIVN>b</GIVN>", "line 7: <givn> .*Did you mean 'given'"),
        ("xml", "0.25 0.75", "0.25", "line 5: The table of 'a' has 1 numbers"),
        ("xml", "</FOR>", "", "line 5: Bad XML"),
        ("xml", "<BIF ", '<!DOCTYPE BIF [<!ENTITY e "x">]><BIF ', "entities are not supported"),
        ("xdsl", "</nodes>", '<noisymax id="n"/></nodes>', "line 7: Node 'n' is a <noisymax>"),
        (
            "time.xdsl",
            'order="1"',
            'order="2"',
            "line 8: Node 'rain' has temporal arcs of order '2'",
        ),
        ("time.xdsl", " 0.05 0.95", "", "line 8: In the transition: The table of 'rain'"),
        ("time.xdsl", '"plate"', '"terminal"', "line 3: Node 'rain' .*'terminal'"),
    ],
)
def test_faults_are_named_with_their_line(read, ending, old, new, message):
    assert old in EVERY[ending]
    with pytest.raises(InputError, match=message):
        read(ending, EVERY[ending].replace(old, new, 1))


@pytest.mark.parametrize(
    ("ending", "data", "message"),
    [
        ("bif", b"", "declares no nodes"),
        ("bif.gz", b"plain", "Cannot read"),
        ("bif.gz", gzip.compress(BIF.encode())[:99], "Cannot read"),
        ("bif", BIF.encode("utf-16"), "UTF-8"),
        ("net", NET.replace("off", "øff").encode("latin-1"), "UTF-8"),
        ("txt", BIF.encode(), "ends in one of"),
    ],
    ids=range(6),
)
def test_unreadable_files(read, ending, data, message):
    with pytest.raises(InputError, match=message):
        read(ending, data)


names = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufffd"), min_size=1, max_size=5)
names |= st.sampled_from(
    ['"', "\\", "\\n", "a b", "//", "/*", "table", "{", "a,b", "|", ";", "(1)"]
)


@settings(max_examples=80)
@given(generators, st.lists(names, min_size=7, max_size=7, unique=True))
def test_saving_loses_nothing(read, generator, words):
    definition = random_definition(generator, 4)
    renamed = dict(zip(definition, words, strict=False))
    net = Network(
        {
            renamed[name]: (words[4:][: len(states)], [renamed[p] for p in parents], 1.0001 * table)
            for name, (states, parents, table) in definition.items()
        },
        words[0],
    )
    path = read.folder / generator.choice(["saved.bif", "saved.bif.gz"])
    net.save(path)
    assert_same_network(load(path), net)
    assert load(path).name == net.name


@settings(max_examples=120)
@given(generators)
@pytest.mark.parametrize("ending", EVERY)
def test_a_damaged_file_gives_a_message_or_a_sound_network(read, ending, generator):
    for _ in range(4):
        tokens = re.findall(r"\w+|.", EVERY[ending], re.DOTALL)
        pool = [*tokens, *["", "-1", "nan", "1e999", "\0", "é", "\\", "9" * 30] * 4]
        for _ in range(generator.integers(1, 4)):
            place = generator.integers(len(tokens))
            tokens[place : place + generator.choice([0, 1, 1, 5])] = [generator.choice(pool)]
        try:
            net = read(ending, "".join(tokens))
        except InputError as error:
            assert f"n.{ending}" in str(error)
            continue
        for node in (net.unroll(2) if isinstance(net, DynamicNetwork) else net).nodes.values():
            assert node.table.min() >= 0
            assert_close(node.table.sum(axis=-1), 1)


@needs_data
def test_files_written_by_other_programs():
    def dialect(name):
        return load(DATA / "dialects" / name)

    assert_same_network(dialect("alarm.net"), bnlearn("alarm"))
    for name, node in ("asia_javabayes.bif", "Dyspnea"), ("asia_table.bif", "dyspnoea"):
        assert_close(dialect(name).query(node), list(bnlearn("asia").query("dysp").values()))
    bark = dialect("dog.bifxml").query("family-out", {"hear-bark": "true"})
    assert dialect("dog_javabayes.bif").query("family_out", {"hear_bark": "true"}) == bark
    burglary = dialect("aima-alarm.xml").query("B", {"J": "true", "M": "true"})
    assert_close(burglary, [0.284, 0.716], 5e-4)
    assert_close(dialect("sprinkler_bnt.bif").query("WetGrass")["true"], 0.6471)
    assert_close(dialect("hugin_test1.net").nodes["C2"].table[1, 1], np.array([29, 7]) / 36)
    assert len(dialect("hugin_test2.net")) == 19
    rain = dialect("umbrella_dynamic.xdsl").unroll().query("Rain[1]", {"Location": "Pittsburgh"})
    assert_close(rain["true"], 0.7 * 0.7 + 0.3 * 0.3)
    with pytest.raises(InputError, match="line 503: Node 'N5' is a noisy-max"):
        dialect("carpo.bif")


@needs_data
@pytest.mark.parametrize("name", ["alarm.bifxml", "hugin_test2.net"])
def test_pyagrum_reads_the_same_network(name):
    pyagrum = pytest.importorskip("pyagrum")
    peer = pyagrum.loadBN(str(DATA / "dialects" / name))
    engine = pyagrum.LazyPropagation(peer)
    for node, found in load(DATA / "dialects" / name).marginals().items():
        assert_close(found, engine.posterior(node).tolist(), 1e-6)


@pytest.mark.parametrize("ending", ["bif", "net", "bifxml", "xdsl"])
def test_every_format_that_pyagrum_writes(read, ending):
    pyagrum = pytest.importorskip("pyagrum")
    peer = pyagrum.fastBN("d{p|q|r|s};b{x|y|z}->c{u|v|w}<-d;a{no|yes}->c->e{k|l}<-a")
    path = read.folder / f"agrum.{ending}"
    pyagrum.saveBN(peer, str(path))
    for name, (_, parents, table) in load(path).nodes.items():
        assert_close(table, peer.cpt(name).reorganize([name, *parents[::-1]]).toarray(), 1e-5)


def test_only_a_file_signed_by_agrum_has_its_parents_reversed(read):
    for app, on in ("GeNIe 4.1", 0.125), ("aGrUM 3.3.1", 0):
        net = read("xdsl", XDSL.replace("<genie/>", f'<genie app="{app}"/>'))
        assert net.query("c", {"a": "<5", "b": "z"})["on"] == on


def test_faults_that_sums_do_not_reveal(read):
    nodes = 'node a { states = ("x" "y" "z"); } node b { states = ("x" "y"); }\n'
    with pytest.raises(InputError, match="line 2: Node 'b' has 2 states, but a row of 3"):
        read("net", nodes + "potential (b | a) { data = ((1 2 3) (4 5 6)); }")
    nodes = "variable a { type discrete {x, y}; } variable b { type discrete {x, y}; }\n"
    with pytest.raises(InputError, match=r"line 2: .*semicolon is missing"):
        read("bif", nodes + "probability (b | a) { (x) 1, 0 (y) 0, 1; }")
    with pytest.raises(InputError, match="Bad XML: multi-byte"):
        read("xml", '<?xml version="1.0" encoding="gb2312"?><BIF/>')


def test_a_long_gap_in_a_property_is_read_in_one_pass(read):
    gap = "\n" * 10**6
    text = f"variable a {{ property x{gap}y; type discrete {{x}}; }} probability (a) {{ table 1; }}"
    assert len(read("bif", text)) == 1
