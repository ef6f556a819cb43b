"""Draws the texts, names, numbers and JSON values of a scenario from a plugin's vocabulary."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import combinations
from random import Random
from typing import Any, NamedTuple, TypeVar

from rxadk.parity._port.values import Shape
from rxadk.parity._scenarios.script import MAX_DELAY
from rxadk.parity._search.constants import Vocabulary
from rxadk.testing.internal import Pattern

T = TypeVar("T")
Json = dict[str, Any]

MOST_REPEATS = 60
MAPPINGS = ("args", "result", "response", "state", "state_delta")  # These fields hold any JSON.
_NOT_ENTERED = ("plugins", "callbacks", "max_llm_calls", "max_iterations")

# What plugins commonly look for, though their code may not spell it out.
_STOCK = (
    "hello", "Order 7 is ready.", "ada@example.com", "4111 1111 1111 1111", "https://example.com/a?b=c",
    '{"a": 1}', "true", "null", "two\nlines", "Gel\xf6scht \u2713", "\U0001f600", 'a "b" \\1 $1 %s {x}',
)  # fmt: skip
# Java and Python disagree about which of these are white space.
_SPACES = ("  ", "\r\n", *"  \n\t\r\xa0\u2003\x1f\x85\u200b\u2028\x00")
_NEIGHBOURS = ("x", "X", "7", "_", "-", ".", ":", "#", "\xe9", "\u4e2d", "s", "e\u0301", "\xb2")
# Of each general category, and what case folding or normalising changes.
_CHARACTERS = (
    "\u0301\u0301\u0308\u0903\u20dd\ufe0f"  # Marks.
    "\u200d\xad\ufeff\u202e\U000e0041\x07\x1b\x7f\ue000\u0378"  # Format, control, private and unassigned.
    "aZ\xe9\xc9\xdf\u01c5\u02b0\u0430\u05d0\u4e2d\u3042\uac00\uff21\ufb01\U0001d400"  # Letters.
    "7\u0663\uff15\u2167\xbd_\u2013\u201c\u201d(\u3002+\u20ac^\U0001f600\u3000\u2029"
)
_READS_CHARACTERS = {
    "unicodedata",
    "ord",
    "normalize",
    "is_letter",
    "is_letter_or_digit",
    "isalpha",
    "isalnum",
}
_READS_JSON = {"loads", "raw_decode", "model_validate_json", "validate_json"}
_JOINS = (" ", " ", " ", " and ", "\n", "\n", ": ", ", ", "=", "")
_NUMBERS = (0, 1, -1, 2, 7, -7, 0.5, -2.5, 2.0, 1e-5, 1e10, 3_000_000_000)
_CASE_TWINS = str.maketrans("ksiKSI", "\u212a\u017f\u0130" * 2)  # Equal only if case is folded as Unicode.
_DAY = 86_400
_NEAR = 5  # How far apart two words of the code may be and still count as neighbours.


def places(node: Any, is_data: bool = False) -> Iterator[tuple[Any, Any, bool]]:
    """Each place in a scenario: what holds it, its key or index, and whether it is inside the user's own JSON."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if is_data or key not in _NOT_ENTERED:
            yield node, key, is_data
            if isinstance(value, dict | list):
                yield from places(value, is_data or key in (*MAPPINGS, "returns"))


class InJson(NamedTuple):
    """The JSON that a text holds, and what stands before and after it."""

    before: str
    value: Any
    after: str

    def around(self, value: Any) -> str:
        return f"{self.before}{json.dumps(value, ensure_ascii=False)}{self.after}"


def in_json(text: str) -> InJson | None:
    if found := re.search(r"[{\[]", text):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, found.start())
            return InJson(text[: found.start()], value, text[end:])
    return None


class Values:
    def __init__(self, vocabulary: Vocabulary, random: Random) -> None:
        self.vocabulary, self.random = vocabulary, random
        self._words = list(vocabulary.words) or ["x"]
        self._places = {word: place for place, word in enumerate(self._words)}
        self._patterns = list(vocabulary.patterns.values())
        self._last = 0
        self._reads_json, self._is_in_json = bool(_READS_JSON & vocabulary.members), False
        self._character_weight = 8 if _READS_CHARACTERS & vocabulary.members else 0.3

    def chance(self, chance: float) -> bool:
        return self.random.random() < chance

    def weighted(self, weights: Mapping[T, float]) -> T:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def word(self, near: str | None = None) -> str:
        """A string of the code: a neighbour of `near`, or often of the word before."""
        if near in self._places or self.chance(0.25):
            centre = self._places.get(near or "", self._last)
            word = self.random.choice(self._words[max(0, centre - _NEAR) : centre + _NEAR + 1])
        else:
            word = self.weighted(self.vocabulary.words or {"x": 1})
        self._last = self._places[word]
        return word

    def near_word(self) -> str:
        return self.twist(self.word()) if self.chance(0.25) else self.word()

    def mime_type(self) -> str:
        return (
            self.near_word()
            if self.chance(0.4)
            else self.random.choice(["image/png", "text/plain", "audio/wav"])
        )

    def name(self, form: re.Pattern[str], usual: Sequence[str], own_chance: float) -> str:
        """A name for a tool or an agent: a word of the code, something like one, or a usual name."""
        words = self.vocabulary.words.items() if self.chance(own_chance) else ()
        if not (names := {word: weight for word, weight in words if form.fullmatch(word)}):
            return self.random.choice(usual)
        name = self.weighted(names)
        twisted = self.twist(name) if self.chance(0.2) else name
        return (twisted if form.fullmatch(twisted) else name)[:64].rstrip("_") or usual[0]

    def user(self) -> str:
        """Mostly another usual id. ADK Java takes any text for one, even a blank."""
        if "user_id" not in self.vocabulary.members or self.chance(0.5):
            return "bob"
        return self.random.choice(["", self.spaced("bob"), self.near_word()])

    def number(self) -> float:
        """A number of the code or its neighbour, or one that is awkward anywhere."""
        if not self.vocabulary.numbers or self.chance(0.25):
            return self.random.choice(_NUMBERS)
        number = self.weighted(self.vocabulary.numbers)
        return number + self.random.choice([-1, 0, 0, 1]) * (1 if isinstance(number, int) else 0.01)

    def whole_number(self, most: int) -> int:
        """A whole number from 0 to `most`, at or beside a number of the code if there is such a one."""
        fitting = {int(n): weight for n, weight in self.vocabulary.numbers.items() if 1 <= n <= most}
        if not fitting or self.chance(0.15):
            return self.random.randint(0, min(most, 4))
        number = self.weighted(fitting)
        return min(most, self.random.choice([number - 1, number, number, number + 1, number + 1, number + 2]))

    def tokens(self) -> int:
        count = self.whole_number(2**27)
        return self.random.choice([count, count, count, count // 2, count - count // 2, count * 2])

    def delay(self) -> float:
        """A number of the code, read as seconds, milliseconds, minutes or hours."""
        fitting = {n: weight for n, weight in self.vocabulary.numbers.items() if n > 0} or {60: 1}
        seconds = self.weighted(fitting) * self.weighted({1: 6, 0.001: 1, 60: 1, 3600: 1, 0.5: 1})
        seconds = _DAY if self.chance(0.1) else seconds  # Code that reads the date holds no such number.
        return max(0, min(MAX_DELAY, int(seconds) + self.random.choice([-1, 0, 0, 0, 1, 1, 0.25, 0.75])))

    def text(self) -> str:
        kinds: dict[Callable[[], str], float] = {
            self._phrase: 9,
            self._several_matches: 4 * bool(self._patterns),
            lambda: self.random.choice(_JOINS).join(
                self._phrase() for _ in range(self.random.randint(2, 4))
            ): 5,
            lambda: "\n".join(self._pair() for _ in range(self.random.randint(1, 4))): 1.5,
            self.sized: 1.5,
            self._json: 20 * (self._reads_json and not self._is_in_json),
            lambda: self._with_a_character(self._phrase()): self._character_weight,
            lambda: self.random.choice(_SPACES): 0.7,
        }
        return self.weighted(kinds)()

    def _json(self) -> str:
        """Bare, or as a model writes it: in a fence or among words."""
        self._is_in_json = True
        value = (
            self.mapping()
            if self.chance(0.85)
            else [self.mapping(depth=1) for _ in range(self.whole_number(3))]
        )
        self._is_in_json = False
        edges = {
            ("", ""): 6,
            ("```json\n", "\n```"): 2,
            ("```\n", "\n```"): 0.5,
            (self.word(), self.word()): 1,
        }
        before, after = self.weighted(edges)
        return InJson(before, value, after).around(value)

    def _phrase(self) -> str:
        kinds: dict[Callable[[], str], float] = {
            self.word: 4,
            lambda: self._pattern().sample(self.random): 7 * bool(self._patterns),
            lambda: str(self.number()): 0.5,
            lambda: self.random.choice(_STOCK): 1,
        }
        phrase = self.weighted(kinds)()
        return self.twist(phrase) if self.chance(0.45) else phrase

    def _pattern(self) -> Pattern:
        return self.random.choices(self._patterns, [2 + each.choices for each in self._patterns])[0]

    def around(self, pattern: Pattern) -> str:
        """A match or a near miss: alone, twisted, or with another pattern's."""
        if self.chance(0.3):
            return self._together([pattern, self._pattern()])
        text = pattern.sample(self.random)
        return self.twist(text) if self.chance(0.5) else text

    def _several_matches(self) -> str:
        return self._together([self._pattern() for _ in range(self.random.randint(1, 2))] * 2)

    def _together(self, patterns: list[Pattern]) -> str:
        """Side by side or one inside another, matches show which pattern is applied first."""
        text, *rest = (pattern.sample(self.random) for pattern in patterns)
        for match in rest:
            gaps = [gap.end() for gap in re.finditer(r"[ :=]", text)]
            inside = gaps and self.chance(0.3)
            text = text[: self.random.choice(gaps)] + match if inside else f"{text} {match}"
        return text

    def _pair(self) -> str:
        key = self.word()
        key, value = (self.twist(word) if self.chance(0.3) else word for word in (key, self.word(near=key)))
        return f"{key}{self.random.choice([': ', ': ', ':', '='])}{value}"

    def spaced(self, text: str) -> str:
        """White space, alone or beside `text`."""
        space = self.random.choice(_SPACES)
        return self.random.choice(["", space, space, space + text, text + space])

    def sized(self) -> str:
        """Text of a length beside a number of the code, counted in characters, UTF-16 units or bytes."""
        length = max(self.whole_number(20_000) for _ in range(2))  # A limit is seldom a small number.
        if self.chance(0.2):
            return self.random.choice("\xe9\U0001f600\U0001f600") * max(1, length - 2)
        wide = self.random.choice(["", "", "", "\xe9", "\U0001f600", "\U0001f600", " "])
        filler = "x" * max(0, length - len(wide.encode("utf-16-le")) // 2)
        return self.random.choice([filler + wide, wide + filler])

    def twist(self, text: str) -> str:
        """`text` with one of the changes that a careless port treats otherwise."""
        choice, at = self.random.choice, self.random.randrange(len(text) or 1)
        twists: dict[Callable[[], str], float] = {
            lambda: choice([text.upper(), text.upper(), text.lower(), text.title(), text.swapcase()]): 4,
            lambda: choice([f"{text}{choice(_NEIGHBOURS)}", f"{choice(_NEIGHBOURS)}{text}"]): 3,
            lambda: choice([f"{text}{choice(_SPACES)}", f"{choice(_SPACES)}{text}"]): 2.5,
            lambda: choice([f"say {text}", f"{text} now", f"say {text} now"]): 2,
            lambda: f"{text}{choice(_JOINS)}{text}": 2,
            lambda: choice([text[:-1], text[1:], text[:at] + text[at + 1 :]]): 1,
            lambda: text[:at] + choice([*_NEIGHBOURS, *_SPACES, text[at : at + 1]]) + text[at:]: 1,
            lambda: re.sub(
                "[0-9]", lambda digit: chr(0x660 + int(digit[0])), text, count=choice([0, 1])
            ): 0.7,
            lambda: self._with_a_character(text): self._character_weight,
            lambda: choice([text.translate(_CASE_TWINS), f"\xe9t\xe9 {text} \U0001f600"]): 0.7,
            lambda: choice([text.replace("_", " "), text.replace(" ", choice(_SPACES))]): 0.7,
        }
        return self.weighted(twists)()

    def of_every_character(self) -> list[str]:
        """Texts that hold a character of each class between them, if the plugin looks at characters."""
        starts = range(0, len(_CHARACTERS), 6) if self._character_weight > 1 else ()
        return [f"e{_CHARACTERS[start : start + 6]} {self.word()}" for start in starts]

    def _with_a_character(self, text: str) -> str:
        """Of some class, or at or beside a code point that the code names. It goes at an edge or inside."""
        point = self.whole_number(0x10FFFF) if self._character_weight > 1 and self.chance(0.4) else 0
        is_usable = point > 6 and not 0xD800 <= point < 0xE000
        character = chr(point) if is_usable else self.random.choice(_CHARACTERS)
        at = self.random.choice([0, len(text), self.random.randint(0, len(text))])
        return text[:at] + character + text[at:]

    def mapping(self, *, nulls: bool = True, depth: int = 0) -> dict[str, Any]:
        """Arguments, a result or state: some of the keys that the code looks up, and a few others."""
        share = self.random.choice([0.2, 0.5, 0.9]) * min(1, 8 / (len(self.vocabulary.keys) or 1))
        keys = [key for key in self.vocabulary.keys if self.chance(share)]
        keys += [self.key() for _ in range(self.weighted({0: 3, 1: 3, 2: 2, 4: 0.5}))]
        self.random.shuffle(keys)
        return {key: self.value(key, nulls=nulls, depth=depth) for key in keys}

    def key(self) -> str:
        key = self.random.choice(["q", "id", "zone", "amount"]) if self.chance(0.4) else self.word()
        return self.twist(key) if self.chance(0.1) else key

    def value(self, key: str, *, nulls: bool = True, depth: int = 0) -> Any:
        nesting = (2, 0.4, 0)[depth]
        kinds: dict[Callable[[], Any], float] = {
            self.text: 4,
            lambda: self.word(near=key): 2.5,
            lambda: self.chance(0.7): 2.5,
            self.number: 2,
            lambda: str(self.number()): 0.8,
            lambda: self.random.choice(["", " ", 0, [], {}, "true", "false"]): 1.2,
            lambda: None: 0.5 * nulls,
            lambda: self.mapping(depth=depth + 1): nesting,
            lambda: [self.value(key, depth=depth + 1) for _ in range(self.whole_number(6))]: nesting / 2,
            lambda: [self.mapping(depth=depth + 1) for _ in range(self.random.randint(1, 3))]: nesting / 3,
            lambda: [self.word(near=key) for _ in range(self.random.randint(1, 3))]: nesting / 3,
        }
        return self.weighted(kinds)()

    def retyped(self, value: Any) -> Any:
        """A port that tests types more loosely than Java takes this for `value`."""
        if isinstance(value, list):
            return ",".join(map(str, value))
        if isinstance(value, int | float):
            return self.random.choice(
                [json.dumps(value), int(value) if type(value) is not int else float(value), bool(value)]
            )
        if isinstance(value, str) and re.fullmatch("true|false|0|-?[1-9][0-9]{0,8}", value):
            return json.loads(value)
        return [value] if isinstance(value, str) else json.dumps(value)

    def of_each_type(self, key: str) -> list[Any]:
        """Nothing shows which type the plugin expects under a key."""
        words = [self.word(near=key) for _ in range(4)]
        return [True, self.number(), words[0], words, self.mapping(depth=2), [self.mapping(depth=2), 7]]

    def of_shape(self, shape: Shape, given: Any = None) -> Any:
        """JSON for a Java type. Now and then it keeps a part of what is `given`."""
        if shape.get("optional") and self.chance(0.25):
            return None
        match shape["kind"]:
            case "object":
                return self._of_fields(shape["fields"], given if isinstance(given, dict) else {})
            case "list":
                count = 0 if self.chance(0.2) else self.whole_number(100 if self.chance(0.3) else 4)
                return [self.of_shape(shape["of"], self.random.choice(given or [None])) for _ in range(count)]
            case "other":
                return self._of_another_shape(shape, given) if self.chance(0.8) else given
            case "bool":
                return self.chance(0.5)
            case "enum":
                return self.random.choice(shape["names"])
            case _ if given is not None and self.chance(0.25):
                return given
            case "int":
                return self.whole_number(2**27)
            case "float":
                return self.number()
            case "text":
                return self.text() if self.chance(0.7) else self.word()
        return given

    def _of_another_shape(self, shape: Shape, given: Any) -> Any:
        if (shape.get("key") or {}).get("kind") == "text":
            return {key: self.of_shape(shape["of"]) for key in self.mapping()}
        return self.value("") if shape["class"] == "Object" else given

    def _of_fields(self, shapes: Mapping[str, Shape], given: Json) -> Json:
        fields = {name: self.of_shape(shape, given.get(name)) for name, shape in shapes.items()}
        for first, second in combinations(shapes, 2):
            if shapes[first] == shapes[second] and self.chance(0.5 / len(shapes)):  # They may be compared.
                fields[second] = deepcopy(fields[first])
        return fields
