"""Text without comments and quotes, so that a block can be read by one regular expression.

A general parser takes several microseconds a token, and tables hold 100,000 of them.
"""

import re
from collections.abc import Iterator

from mcmc_mpi.bayesnet.formats.draft import Draft
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.errors import InputError

MARK = "\0"  # Around the number of a quoted string that was taken out.
_QUOTED = r'"(?:[^"\\]++|\\.)*+"|"'
_ESCAPE = re.compile(r'\\(["\\nr])')
_ESCAPED = {"n": "\n", "r": "\r"}


def statement(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})[\s;]*+|(?P<stray>[^\s;])", re.IGNORECASE)


class Scanner(Draft):
    """`comment` is a pattern for comments, all of which start with its first character."""

    def __init__(self, path: str, text: str, comment: str) -> None:
        super().__init__(path, lambda place: self.text.count("\n", 0, place) + 1)
        self._strings: dict[str, str] = {}
        self.text = text
        if MARK in text:
            raise self.error(text.index(MARK), "This is not UTF-8 text. Save the file as UTF-8.")
        if '"' in text or comment[0] in text:
            self.text = re.sub(f"{_QUOTED}|{comment}", self._take_out, text, flags=re.DOTALL)

    def _take_out(self, match: re.Match[str]) -> str:
        found = match[0]
        if found in ('"', "/*"):
            raise self.error(match.start(), f"{found} is never closed.")
        breaks = "\n" * found.count("\n")
        if found[0] != '"':
            return " " + breaks
        mark = f"{MARK}{len(self._strings)}{MARK}"
        self._strings[mark] = _ESCAPE.sub(lambda pair: _ESCAPED.get(pair[1], pair[1]), found[1:-1])
        return f" {mark} {breaks}"

    def word(self, text: str) -> str:
        """A name as it was meant, whether or not it was quoted."""
        return self._strings.get(text, text)

    def words(self, text: str) -> list[str]:
        found = text.replace(",", " ").split()
        return [self.word(word) for word in found] if MARK in text else found

    def statements(
        self, pattern: re.Pattern[str], span: tuple[int, int], expected: str, node: str = ""
    ) -> Iterator[re.Match[str]]:
        """The matches of a `statement`, which cover the whole span: nothing is passed over."""
        for match in pattern.finditer(self.text, *span):
            if match.lastgroup == "stray":
                owner = f" for {shown(node)}" if node else ""
                raise self.unexpected(match.start(), expected + owner)
            yield match

    def unexpected(self, place: int, expected: str) -> InputError:
        found = self.text[place : place + 200].partition("\n")[0].strip()
        found = re.sub(f" ?({MARK}\\d+{MARK}) ?", lambda mark: f'"{self.word(mark[1])}"', found)
        return self.error(place, f"Expected {expected}, but found {shown(found)}.")
