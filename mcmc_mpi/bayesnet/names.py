"""Messages about names that are misspelt."""

import difflib
from collections.abc import Iterable


def shown(name: object) -> str:
    """A user's name or value, quoted, escaped and cut to fit in a message."""
    text = repr(str(name)) if isinstance(name, str) else " ".join(repr(name).split())
    return text if len(text) <= 80 else text[:77] + "..."


def suggestion(name: object, valid: Iterable[object], listed: int = 8) -> str:
    """A sentence with the nearest valid spelling."""
    choices = list(valid)
    folded = {str(choice).casefold(): choice for choice in choices}
    typed = str(name)[:200].casefold()
    close = difflib.get_close_matches(typed, folded, 1, 0.5 if len(choices) <= listed else 0.0)
    sentences = [f"Did you mean {shown(folded[close[0]])}?"] if close else []
    if 0 < len(choices) <= listed:
        sentences.append(f"The choices are {', '.join(map(shown, choices))}.")
    return " ".join(sentences)


def unknown_node(name: object, nodes: Iterable[object]) -> str:
    return f"There is no node {shown(name)}. {suggestion(name, nodes)}".strip()


def unknown_state(node: str, state: object, states: Iterable[object]) -> str:
    return f"Node {shown(node)} has no state {shown(state)}. {suggestion(state, states)}"
