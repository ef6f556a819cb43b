"""Text that matches a regular expression, and text that only just fails to.

A library that draws matches gives no near misses, and those are where two dialects of a pattern differ.
"""

import re
import string
import warnings
from random import Random
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

_LOOKS_LIKE_ONE = re.compile(r"\\[bdswDSWp.]|\[.+\]|\(.*\|.*\)|\w\|\w|[.)][*+]|\(\?")
_JAVA_ONLY = {
    r"\\p\{(Digit|Nd?)\}": r"\\d",
    r"\\p\{Space\}|\\[hR]": r"\\s",
    r"\\[pP]\{\w+\}": r"\\w",
    r"\(\?<(?=[A-Za-z])": "(?P<",
    r"\(\?[idmsuU]+\)|\\[zQE]": "",
}
# For each category: what both languages take, and what only a Unicode pattern does.
_CATEGORIES = {
    "DIGIT": (string.digits, "\u0663\uff15"),
    "SPACE": ("     \t\n", "\xa0\u2003\x1c\x85"),
    "WORD": (string.ascii_letters + string.digits + "_", "\xe9\u4e2d"),
}
_PRINTABLE = string.ascii_letters + string.digits + " .-_:/@+=,;#"
_NEIGHBOURS = "aZ7_-. \n\xe9\u4e2d\u0663"
_CASE_TWINS = {
    "k": "\u212a",
    "s": "\u017f",
    "i": "\u0130",
}  # Equal to these only if case is folded as Unicode.


class Pattern(NamedTuple):
    tree: Any
    size: int  # Its number of steps.
    choices: int  # Its number of alternatives.

    def sample(self, random: Random) -> str:
        """A match, or about one time in two a match with a slip in it."""
        return _Sampler(random, random.choice([0, 0, 0.7, 1.5]) / self.size).sequence(self.tree)


def parse_pattern(text: str) -> Pattern | None:
    """The pattern that `text` is, in Java's or Python's spelling, or None if it is plain text."""
    if not _LOOKS_LIKE_ONE.search(text):
        return None
    for java, python in _JAVA_ONLY.items():
        text = re.sub(java, python, text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(text)
    except (re.error, OverflowError, RecursionError):
        return None
    steps = _steps(tree)
    return Pattern(
        tree, len(tree) + min(len(steps), 12), sum(len(of[1]) for kind, of in steps if kind == "BRANCH")
    )


def _steps(tree: Any) -> list[tuple[str, Any]]:
    steps = []
    for code, of in tree:
        steps.append((str(code), of))
        inner = (
            of[1]
            if str(code) == "BRANCH"
            else [of[-1]]
            if str(code).endswith(("REPEAT", "SUBPATTERN"))
            else []
        )
        steps += [step for each in inner for step in _steps(each)]
    return steps or [("", None)]


class _Sampler:
    def __init__(self, random: Random, slip_chance: float) -> None:
        self._random, self._slip_chance = random, slip_chance
        self._groups: dict[int, str] = {}
        self._room = 5_000  # Nested repeats multiply.

    def sequence(self, tree: Any) -> str:
        return "".join(self._step(str(code), of) for code, of in tree if self._room > 0)

    def _step(self, kind: str, of: Any) -> str:
        random, slips = self._random, self._random.random() < self._slip_chance
        self._room -= 1
        match kind:
            case "LITERAL":
                return self._slipped(chr(of)) if slips else chr(of)
            case "IN":
                return self._member(of, slips)
            case "ANY" | "NOT_LITERAL":
                return random.choice(_NEIGHBOURS if slips else _PRINTABLE)
            case "BRANCH":
                return self.sequence(random.choice(of[1]))
            case "SUBPATTERN":
                self._groups[of[0]] = self.sequence(of[-1])
                return self._groups[of[0]]
            case "ATOMIC_GROUP":
                return self.sequence(of)
            case "GROUPREF":
                return self._groups.get(of, "")
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                return self._repeated(*of)
        return self._beside(kind, of)

    def _beside(self, kind: str, of: Any) -> str:
        """An anchor or a look-around takes no text. A slip gives it a neighbour that it may object to."""
        if kind == "ASSERT" and self._random.random() < 0.8:
            return self.sequence(of[1])
        if self._slip_chance and self._random.random() < 0.25:
            forbidden = kind == "ASSERT_NOT" and self._random.random() < 0.5
            return self.sequence(of[1]) if forbidden else self._random.choice(_NEIGHBOURS)
        return ""

    def _repeated(self, least: int, most: int, tree: Any) -> str:
        most = least + 6 if most > 1000 + least else most
        counts = [least, least, most, self._random.randint(least, most), min(most, least + 1)]
        slips = self._slip_chance and self._random.random() < (0.3 if most > 1 else self._slip_chance)
        count = self._random.choice([max(0, least - 1), most + 1] if slips else counts)
        # A long run would otherwise nearly always have a slip inside it.
        chance, self._slip_chance = self._slip_chance, self._slip_chance / max(1, count / 2)
        text = "".join(self.sequence(tree) for _ in range(min(count, self._room)))
        self._slip_chance = chance
        return text

    def _slipped(self, char: str) -> str:
        return self._random.choice([char.swapcase(), _CASE_TWINS.get(char.lower(), ""), char * 2, " "])

    def _member(self, members: list[Any], slips: bool) -> str:
        random = self._random
        if str(members[0][0]) == "NEGATE":
            listed = {chr(of) for code, of in members if str(code) == "LITERAL"}
            return random.choice(
                sorted(listed) if slips and listed else sorted({*_PRINTABLE} - listed) or ["~"]
            )
        code, of = random.choice(members)
        if str(code) == "CATEGORY":
            common, unicode_only = _CATEGORIES.get(str(of).removeprefix("CATEGORY_"), ("ax-.", _NEIGHBOURS))
            return random.choice(unicode_only + "x" if slips else common)
        if slips:
            return random.choice(_PRINTABLE + _NEIGHBOURS)
        point = (
            of if str(code) == "LITERAL" else random.choice([*of, random.randint(*of), random.randint(*of)])
        )
        return "?" if 0xD800 <= point < 0xE000 else chr(point)
