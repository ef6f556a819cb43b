"""Where the Java plugin compared a text of the scenario with one of its own, puts that one in its place.

`java/measure/Operands.java` notes the pairs. This reaches a branch behind several tests one test at a time.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from typing import Any

from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._search.failures import class_name
from rxadk.parity._search.telling import telling_texts
from rxadk.parity._search.values import MAPPINGS, Json, Values, in_json, places

_A_CLASS = "\0class"  # In place of the text that was seen, if that was the name of an error's class.
_A_KEY = "get()"  # Beside a text that the plugin looked up.
_PLACES_KEPT = 6  # For each text that the plugin looks for.
_SHORTEST_PIECE, _MOST_PIECES = 8, 6


class Hints:
    def __init__(self, values: Values) -> None:
        self._values = values
        # What to try on a text that was measured, trimmed or parsed.
        self._for_method: dict[str, Callable[[str], str]] = {
            "length()": lambda _: values.sized(),
            "isEmpty()": lambda _: values.random.choice(["", "", " "]),
            **dict.fromkeys(("isBlank()", "trim()", "strip()"), values.spaced),
            **dict.fromkeys(("parseInt()", "parseLong()", "parseDouble()"), lambda _: str(values.number())),
        }
        self._places: dict[str, deque[tuple[Scenario, str]]] = defaultdict(lambda: deque(maxlen=_PLACES_KEPT))
        self._in_scenario: dict[
            str, dict[str, list[str]]
        ] = {}  # What was seen in place of each, by its name.
        self._tries: Counter[str] = Counter()
        self._met: set[str] = set()  # What the plugin has looked for and found.
        self._pieces: set[str] = set()
        self._untried = telling_texts(values)  # For each pattern or word, the texts to try first.

    def __bool__(self) -> bool:
        return bool(self._places)

    def learn(self, scenario: Scenario, pairs: list[list[str]], errors: Collection[str] = ()) -> None:
        """`errors` are the names of the classes of those that the plugin was given."""
        if not pairs:
            return
        vocabulary, texts = self._values.vocabulary, {*_texts(_with_users(scenario))}
        everything = "\n".join(texts).lower()
        classes = {name.lower() for name in errors}
        found: dict[str, list[str]] = defaultdict(list)
        for left, right in sorted(pairs):
            for seen, wanted in ((left, right), (right, left)):
                is_own = (
                    wanted in vocabulary.words or wanted in vocabulary.patterns or wanted in self._for_method
                )
                if is_own and wanted not in self._for_method and seen.lower().rpartition(".")[2] in classes:
                    found[wanted].append(_A_CLASS)
                # If the scenario holds both, nothing shows which of them is the plugin's.
                elif (
                    is_own and seen and (wanted == seen or wanted not in texts) and seen.lower() in everything
                ):
                    found[wanted].append(seen)
        self._in_scenario[scenario.name] = found
        for wanted, seen_texts in found.items():
            if wanted in vocabulary.words and wanted not in vocabulary.patterns:
                vocabulary.words[wanted] = 3  # Most other words of the code are only said.
            if wanted not in self._met and any(wanted in seen for seen in seen_texts):
                self._met.add(wanted)
                self._untried.setdefault(wanted, _near_misses(wanted))
            self._places[wanted].append((scenario, self._values.random.choice(seen_texts)))

    def new_keys(self, pairs: list[list[str]]) -> list[str]:
        """Those that the plugin looked up for the first time, which its code may not have shown to be keys."""
        vocabulary = self._values.vocabulary
        keys = sorted(
            {key for key, use in pairs if use == _A_KEY and key in vocabulary.words} - vocabulary.looked_up
        )
        vocabulary.looked_up.update(keys)
        vocabulary.keys += [key for key in keys if key not in vocabulary.keys]
        return keys

    def with_pieces(self, scenario: Scenario, pairs: list[list[str]]) -> Iterator[Json]:
        """Scenarios that hold what Java looked for, if that is a piece of a longer text, such as a prompt."""
        vocabulary = self._values.vocabulary
        for piece in sorted({wanted for _, wanted in pairs if len(wanted) >= _SHORTEST_PIECE} - self._pieces):
            if len(self._pieces) == _MOST_PIECES:
                return
            is_own = piece not in vocabulary.words and any(piece in text for text in vocabulary.texts)
            if is_own and not any(piece in text for text in _texts(scenario.as_data())):
                self._pieces.add(piece)
                yield from (_saying(scenario, text) for text in (piece, *_near_misses(piece)))

    def follow(self, preferred: Scenario | None = None) -> Json:
        """A scenario that was played, with what the plugin looked for where it looked, or nearly that."""
        values = self._values
        found = self._in_scenario.get(preferred.name, {}) if preferred else {}
        wanted = values.weighted(
            {each: (self._share(each) / (1 + self._tries[each])) ** 2 for each in found or self._places}
        )
        self._tries[wanted] += 1
        scenario, seen = values.random.choice(self._places[wanted])
        if preferred and found:
            scenario, seen = preferred, values.random.choice(found[wanted])
        data = _with_users(scenario)
        new = self._like(wanted, seen)
        if seen == _A_CLASS:
            return self._with_errors_named(data, class_name(new if values.chance(0.7) else new.title()))
        is_whole = any(text.lower().strip() == seen.lower().strip() for text in _texts(data))
        part = re.compile(
            rf"\A\s*{re.escape(seen.strip())}\s*\Z" if is_whole else re.escape(seen), re.IGNORECASE
        )

        def changed(node: Any, is_users: bool) -> Any:
            if isinstance(node, list):
                return [changed(item, is_users) for item in node]
            if isinstance(node, str) and (inside := in_json(node)) and seen in _texts(inside.value, True):
                return inside.around(changed(inside.value, True))
            if not isinstance(node, dict):
                return part.sub(lambda _: new, node, count=1) if isinstance(node, str) else node
            inner = {key: changed(value, is_users or key in MAPPINGS) for key, value in node.items()}
            return (
                inner | {new: values.random.choice(values.of_each_type(wanted))}
                if is_users and seen in node
                else inner
            )

        return dict(changed(data, False))

    def _with_errors_named(self, data: Json, name: str) -> Json:
        """Each error is of that class, or has a cause that is."""
        field = self._values.random.choice(["error", "error", "cause"])
        for holder in [holder for holder, key, is_data in places(data) if key == "error" and not is_data]:
            holder.update({field: holder.get(field, "down"), f"{field}_kind": name, f"{field}_args": None})
        return data

    def _share(self, wanted: str) -> float:
        """A word not yet met may open a branch. A pattern or a length has many ways to be nearly right."""
        if pattern := self._values.vocabulary.patterns.get(wanted):
            return 3 + pattern.choices / 2 + len(self._untried.get(wanted, ()))
        if wanted in self._for_method:
            return 5
        return 2 if wanted in self._met else 5 if self._tries[wanted] else 20

    def _like(self, wanted: str, seen: str) -> str:
        values = self._values
        if wanted in self._for_method:
            return self._for_method[wanted](seen)
        if untried := self._untried.get(wanted):
            return untried.pop(values.random.randrange(len(untried)))
        pattern = values.vocabulary.patterns.get(wanted)
        text = pattern.sample(values.random) if pattern else wanted
        return (
            values.twist(text) if values.chance(0.6 if wanted in self._met else 0.3 * bool(pattern)) else text
        )


def _near_misses(word: str) -> list[str]:
    """They tell `equals`, `startsWith`, `endsWith` and `contains` apart, and show trimming and case folding."""
    return [word.swapcase(), f"x{word}", f"{word}x", f" {word} "]


def _saying(scenario: Scenario, text: str) -> Json:
    """The text is each request's instruction, and each message and reply."""
    data = _with_users(scenario)
    for holder, key, is_data in places(data):
        if key == "text" and not is_data:
            holder[key] = text
    for message in data["messages"]:
        request = message.setdefault("request", {})
        request.setdefault("config", {})["systemInstruction"] = {"parts": [{"text": text}]}
    return data


def _with_users(scenario: Scenario) -> Json:
    """A plugin may compare the user's id, which a scenario leaves out if it is the default."""
    messages = [
        message.model_dump(exclude_defaults=True, round_trip=True) | {"user": message.user}
        for message in scenario.messages
    ]
    return scenario.as_data() | {"name": "", "messages": messages}


def _texts(scenario: Any, is_data: bool = False) -> Iterator[str]:
    """Every string, and the keys of arguments, results and state."""
    for holder, key, is_inside in places(scenario, is_data):
        yield from (each for each in (holder[key], is_inside and key) if isinstance(each, str))
