"""Read the XML formats: XMLBIF, and GeNIe's XDSL with its temporal arcs."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from mcmc_mpi.bayesnet.dynamic import PREVIOUS, DynamicNetwork
from mcmc_mpi.bayesnet.formats.draft import Draft
from mcmc_mpi.bayesnet.names import shown, suggestion, unknown_state
from mcmc_mpi.bayesnet.network import Network
from mcmc_mpi.errors import InputError

_LINE = " line"  # No attribute of a file can have this name.


def read_xml(path: str, data: bytes) -> Network | DynamicNetwork:
    draft = Draft(path)
    root = _parse(draft, data)
    if root.tag == "smile":
        return _xdsl(draft, root)
    networks = _children(draft, root, "network")["network"] if root.tag == "bif" else [root]
    if len(networks) != 1 or networks[0].tag != "network":
        raise draft.error(_line(root), "Expected XMLBIF with one <NETWORK>, or XDSL's <smile>.")
    return _xmlbif(draft, networks[0])


def _parse(draft: Draft, data: bytes) -> Element:
    """The tree, with tags and attributes in lower case and each element's line."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        folded = {key.lower(): value for key, value in attributes.items()}
        builder.start(tag.lower(), folded | {_LINE: str(parser.CurrentLineNumber)})

    def refuse(*_: object) -> None:
        raise draft.error(parser.CurrentLineNumber, "XML entities are not supported.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.CharacterDataHandler = start, builder.data
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise draft.error(error.lineno, f"Bad XML: {expat.ErrorString(error.code)}.") from None
    except InputError:
        raise
    except (LookupError, ValueError) as error:  # An encoding that expat lacks.
        raise draft.error(1, f"Bad XML: {error}.") from None
    return builder.close()


def _line(element: Element) -> int:
    return int(element.attrib[_LINE])


def _children(draft: Draft, element: Element, *tags: str) -> dict[str, list[Element]]:
    """An element's children by tag. Any other tag but a property is an error."""
    found: dict[str, list[Element]] = {tag: [] for tag in tags}
    for child in element:
        if child.tag in found:
            found[child.tag].append(child)
        elif child.tag != "property":
            message = f"<{child.tag}> is not read inside <{element.tag}>."
            raise draft.error(_line(child), f"{message} {suggestion(child.tag, tags)}")
    return found


def _text(element: Element) -> str:
    return " ".join(element.itertext()).strip()


def _one(draft: Draft, parent: Element, found: list[Element], tag: str, node: str = "") -> Element:
    if len(found) != 1:
        owner = f"Node {shown(node)}" if node else f"<{parent.tag}>"
        raise draft.error(_line(parent), f"{owner} needs one <{tag}>, but has {len(found)}.")
    return found[0]


def _numbers(draft: Draft, name: str, element: Element) -> list[float]:
    return draft.numbers(name, _text(element), _line(element))


def _xmlbif(draft: Draft, network: Element) -> Network:
    parts = _children(draft, network, "name", "variable", "definition")
    draft.name = next(map(_text, parts["name"]), draft.name)
    for variable in parts["variable"]:
        own = _children(draft, variable, "name", "outcome")
        name = _text(_one(draft, variable, own["name"], "NAME"))
        if (kind := variable.get("type", "nature")).lower() not in ("nature", "chance", "discrete"):
            message = f"Node {shown(name)} has type {shown(kind)}: only 'nature' is read."
            raise draft.error(_line(variable), message)
        draft.declare(name, list(map(_text, own["outcome"])), _line(variable))
    for definition in parts["definition"]:
        own = _children(draft, definition, "for", "given", "table")
        name = _text(_one(draft, definition, own["for"], "FOR"))
        for element in own["for"] + own["given"]:
            draft.shape(name, [_text(element)], _line(element))
        table = _one(draft, definition, own["table"], "TABLE", name)
        parents = list(map(_text, own["given"]))
        draft.define(name, parents, _numbers(draft, name, table), _line(table))
    return draft.network()


def _xdsl(draft: Draft, root: Element) -> Network | DynamicNetwork:
    draft.name = root.get("id", draft.name)
    # Saved cases, costs and layout do not change the model.
    parts = _children(draft, root, "nodes", "dynamic", "extensions", "cases", "observationcost")
    nodes = {}
    for node in _one(draft, root, parts["nodes"], "nodes"):
        name, kind = node.get("id", ""), node.get("dynamic", "static")
        if node.tag not in ("cpt", "deterministic") or kind not in ("static", "plate", "anchor"):
            shape = f"<{node.tag}>" + (f" with dynamic={shown(kind)}" if kind != "static" else "")
            message = f"Node {shown(name)} is a {shape}, which is not supported."
            raise draft.error(_line(node), f"{message} Convert it to a general chance node.")
        states = [state.get("id", "") for state in node.findall("state")]
        draft.declare(name, states, _line(node))
        nodes[name] = node
    # In GeNIe's tables the last parent varies fastest, and in pyAgrum's the first.
    by_agrum = any(own.get("app", "").startswith("aGrUM") for own in root.iter("genie"))
    for name, node in nodes.items():
        parents, table = _xdsl_table(draft, name, node)
        draft.define(name, parents[::-1] if by_agrum else parents, table, _line(node))
    kinds = {name: node.get("dynamic") for name, node in nodes.items()}
    steps = [step for block in parts["dynamic"] for step in block]
    if not steps and "plate" not in kinds.values():
        return draft.network()

    first = draft.definition()
    static = {name: first.pop(name) for name in nodes if kinds[name] != "plate"}
    transition = {}
    for step in steps:
        name = step.get("id", "")
        earlier, table = _xdsl_table(draft, name, step)
        if step.get("order") != "1" or name in transition:
            message = f"Node {shown(name)} has temporal arcs of order {shown(step.get('order'))}."
            raise draft.error(_line(step), f"{message} Only one table, of order 1, is supported.")
        # An anchor is a parent in the first slice only.
        usual = [parent for parent in draft.tables[name][0] if kinds[parent] != "anchor"]
        transition[name] = ([*usual, *(parent + PREVIOUS for parent in earlier)], table)
        draft.places[name + PREVIOUS] = _line(step)
    for name, (_, parents, _) in first.items():
        if name not in transition and "anchor" in map(kinds.get, parents):
            message = f"Node {shown(name)} has an anchor parent, but no table for later slices."
            raise draft.error(draft.places[name], message)
    count = parts["dynamic"][0].get("numslices", "") if parts["dynamic"] else ""
    slices = int(count) if count.isdecimal() and len(count) < 10 else None
    return draft.located(lambda: DynamicNetwork(first, transition, static, draft.name, slices))


def _xdsl_table(draft: Draft, name: str, node: Element) -> tuple[Sequence[str], list[float]]:
    tag = "resultingstates" if node.tag == "deterministic" else "probabilities"
    own = _children(draft, node, "state", "parents", tag)
    parents = [parent for element in own["parents"] for parent in _text(element).split()]
    draft.shape(name, parents, _line(own["parents"][0] if own["parents"] else node))
    table = _one(draft, node, own[tag], tag, name)
    if tag == "probabilities":
        return parents, _numbers(draft, name, table)
    states, results = draft.states[name], _text(table).split()
    for result in results:
        if result not in states:
            raise draft.error(_line(table), unknown_state(name, result, states))
    return parents, [float(state == result) for result in results for state in states]
