"""Java's meaning of text, numbers and patterns, for a port that must do exactly what its original does.

`from rxadk import java`, and `text.length()` becomes `java.length(text)`.
"""

import functools
import itertools
import math
import re
import sys
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from google.genai.types import Content

if TYPE_CHECKING:
    from rxadk.data import Event

__all__ = [
    "divide",
    "final_response",
    "int_value",
    "is_blank",
    "length",
    "long_value",
    "message",
    "parse_int",
    "parse_long",
    "pattern",
    "remainder",
    "split",
    "strip",
    "substring",
    "text",
    "to_string",
    "trim",
]

_UP_TO_SPACE = "".join(map(chr, range(33)))
_WHITESPACE = (
    " \t\n\v\f\r\x1c\x1d\x1e\x1f\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006"
    "\u2008\u2009\u200a\u2028\u2029\u205f\u3000"
)


def length(string: str) -> int:
    """`string.length()`, in UTF-16 units: an emoji counts as two."""
    return len(_utf16(string)) // 2


def substring(string: str, start: int, end: int | None = None) -> str:
    """`string.substring(start, end)`, in UTF-16 units. Raises `IndexError` outside the string."""
    size = length(string)
    end = size if end is None else end
    if not 0 <= start <= end <= size:
        raise IndexError(f"begin {start}, end {end}, length {size}")
    return _utf16(string)[2 * start : 2 * end].decode("utf-16-le", "surrogatepass")


def _utf16(string: str) -> bytes:
    return string.encode("utf-16-le", "surrogatepass")


def trim(string: str) -> str:
    """`string.trim()`, which removes spaces and control characters."""
    return string.strip(_UP_TO_SPACE)


def strip(string: str) -> str:
    """`string.strip()`, which leaves U+0085 and the no-break spaces."""
    return string.strip(_WHITESPACE)


def is_blank(string: str) -> bool:
    """`string.isBlank()`."""
    return not strip(string)


def text(content: Content) -> str | None:
    """`content.text()`: the text of its parts but for thoughts, or `None` if it has no parts."""
    if not content.parts:
        return None
    return "".join(part.text or "" for part in content.parts if not part.thought)


def final_response(event: "Event") -> bool:
    """`event.finalResponse()`, which unlike `is_final_response()` is true of an event that says nothing."""
    if event.actions.skip_summarization or event.long_running_tool_ids:
        return True
    return event.is_final_response() if event.content and event.content.parts else not event.partial


def message(error: BaseException) -> str | None:
    """`error.getMessage()`, which is `None` for an error that was given no message."""
    return str(error) if error.args else None


def to_string(value: object) -> str:
    """`String.valueOf(value)` or `"" + value`, for JSON values: `null`, `true`, `1.0E10`, `{a=[1, 2]}`."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case float():
            return _double_to_string(value)
        case Mapping():
            return "{" + ", ".join(f"{to_string(key)}={to_string(value[key])}" for key in value) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(to_string, value)) + "]"
    return str(value)


def _double_to_string(number: float) -> str:
    if not math.isfinite(number):
        return str(Decimal(number))
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"


def parse_int(string: str) -> int:
    """`Integer.parseInt(string)`. Raises `ValueError` for spaces, underscores, or more than 32 bits."""
    return _parse(string, 32)


def parse_long(string: str) -> int:
    """`Long.parseLong(string)`."""
    return _parse(string, 64)


def _parse(string: str, bits: int) -> int:
    is_number = re.fullmatch(r"[+-]?\d+", string) and length(string) == len(string)
    if not is_number or not -(2 ** (bits - 1)) <= int(string) < 2 ** (bits - 1):
        raise ValueError(f'For input string: "{string}"')
    return int(string)


def int_value(number: float) -> int:
    """`number.intValue()`: a whole number wraps around, a double stops at the bound, and NaN is 0."""
    return _narrowed(number, 32)


def long_value(number: float) -> int:
    """`number.longValue()`."""
    return _narrowed(number, 64)


def _narrowed(number: float, bits: int) -> int:
    half = 1 << (bits - 1)
    if isinstance(number, int):
        return (number + half) % (2 * half) - half
    return 0 if math.isnan(number) else int(max(-half, min(half - 1, number)))


def divide(dividend: int, divisor: int) -> int:
    """`dividend / divisor` for whole numbers, which rounds toward zero."""
    return (dividend - remainder(dividend, divisor)) // divisor


def remainder(dividend: int, divisor: int) -> int:
    """`dividend % divisor`, which has the dividend's sign."""
    size = abs(dividend) % abs(divisor)
    return -size if dividend < 0 else size


def split(string: str, regex: str) -> list[str]:
    """`string.split(regex)`, which drops the empty strings at the end."""
    pieces, start = [], 0
    for found in pattern(regex).finditer(string):
        if found.end() > 0:
            pieces.append(string[start : found.start()])
            start = found.end()
    if not pieces:
        return [string]
    pieces.append(string[start:])
    while pieces and not pieces[-1]:
        pieces.pop()
    return pieces


_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\[pP](?:\{.*?\}|.)|\\k<\w+>|\\.|\(\?<(?=[A-Za-z])|\(\?[a-zA-Z-]+[:)]|\[\^?\]?|&&|.",
    re.DOTALL,
)
_ENDS = r"\n\r\x85\u2028\u2029"
_NOT_INSIDE_CRLF = r"(?!(?<=\r)\n)"
_ANCHORS = {
    ".": f"[^{_ENDS}]",
    "$": rf"(?=(?:\r\n|[{_ENDS}])?\Z){_NOT_INSIDE_CRLF}",
    r"\Z": rf"(?=(?:\r\n|[{_ENDS}])?\Z){_NOT_INSIDE_CRLF}",
    r"\z": r"\Z",
    r"\R": rf"(?:\r\n|[\v\f{_ENDS}])",
    "(?<": "(?P<",
}
_MULTILINE = {
    "^": rf"(?:\A|(?<=[{_ENDS}]){_NOT_INSIDE_CRLF})(?!\Z)",
    "$": rf"(?=[{_ENDS}]|\Z){_NOT_INSIDE_CRLF}",
}
_CLASSES = {
    "h": r" \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000",
    "v": rf"\v\f{_ENDS}",
    "Alnum": "0-9A-Za-z",
    "Alpha": "A-Za-z",
    "ASCII": r"\x00-\x7f",
    "Cntrl": r"\x00-\x1f\x7f",
    "Digit": "0-9",
    "Lower": "a-z",
    "Punct": r"!-/:-@\[-`{-~",
    "Space": r" \t-\r",
    "Upper": "A-Z",
    "XDigit": "0-9A-Fa-f",
}


@functools.lru_cache(maxsize=512)
def pattern(regex: str, flags: int = 0, *, jdk: int = 19) -> re.Pattern[str]:
    r"""`Pattern.compile(regex, flags)`. Raises `re.error` for syntax that Python cannot match as Java does.

    `flags` are those of `re`, with `re.UNICODE` for `UNICODE_CHARACTER_CLASS`.
    Give `jdk=17` if the original runs on a JDK before 19, where `\b` takes `é` for a letter.
    """
    if leading := re.match(r"\(\?([imsxU]+)\)", regex):
        regex = regex[leading.end() :]
        for letter in leading[1]:
            flags |= re.RegexFlag[letter.upper()]
    outside = _ANCHORS | (_MULTILINE if flags & re.MULTILINE else {})
    if flags & re.DOTALL:
        del outside["."]
    pieces, in_class = [], False
    for token in _TOKEN.findall(regex):
        if flags & re.UNICODE:
            token = {r"\w": r"\p{IsWord}", r"\W": r"\W" if in_class else r"\P{IsWord}"}.get(token, token)
        is_scoped_flag = token.startswith("(?") and {"m", "s"} & {*token} and not in_class
        if is_scoped_flag or (in_class and (token == "&&" or token.startswith("["))):
            raise re.error(f"{token} has no counterpart here; write the pattern without it", regex)
        if token in (r"\b", r"\B") and not in_class:
            pieces.append(_boundary(token, is_unicode=bool(flags & re.UNICODE), jdk=jdk))
        else:
            pieces.append(
                _translated(token, in_class) if in_class or token not in outside else outside[token]
            )
        in_class = token != "]" if in_class else token.startswith("[")
    return re.compile("".join(pieces), flags if flags & re.UNICODE else flags | re.ASCII)


def _boundary(token: str, *, is_unicode: bool, jdk: int) -> str:
    """To Java a letter's accents belong to its word, and `²` does not. Up to four accents on one letter are seen."""
    base, accent = rf"(?u:[^\W_{_members('No')}{_members('Nl')}])", f"[{_members('Mn')}]"
    word = f"[{_members('IsWord')}]" if is_unicode else r"\w" if jdk >= 19 else f"(?:{base}|_)"
    narrow = r"(?=[\x00-\uffff])"  # Java steps back by UTF-16 units, and stops at half a character.
    on_a_base = "|".join(f"(?<={narrow}{base}(?:{narrow}{accent}){{{count}}}.)" for count in range(4))
    before = f"(?:(?<={word})|(?<={narrow}{accent})(?:{on_a_base}))"
    after = f"(?:{word}|{accent}(?:{on_a_base}))"
    at_edge = f"{before}(?!{after})|(?!{before})(?={after})"
    return f"(?:{at_edge})" if token == r"\b" else f"(?!{at_edge})"


def _translated(token: str, in_class: bool) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith((r"\p", r"\h", r"\v")):
        members = _members(token[2:].strip("{}") or token[1])
        return members if in_class else f"[{members}]"
    if token.startswith(r"\P") and not in_class:
        return f"[^{_members(token[2:].strip('{}'))}]"
    return token


@functools.cache
def _members(name: str) -> str:
    """The inside of a character class, for a POSIX class or a Unicode category such as `L` or `Cf`."""
    if name in _CLASSES:
        return _CLASSES[name]
    if name == "IsWord":
        return "".join(map(_members, ("L", "M", "Nd", "Nl", "Pc"))) + r"\u200c\u200d\u24b6-\u24e9"
    category = name.removeprefix("Is")
    ranges = [span for kind, span in _category_runs() if kind.startswith(category)]
    if not ranges:
        raise re.error(rf"\p{{{name}}} has no counterpart here; list its characters in a class")
    return "".join(ranges)


@functools.cache
def _category_runs() -> list[tuple[str, str]]:
    """Each run of code points that share a category, as a range of a character class."""
    runs, start = [], 0
    for category, run in itertools.groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        end = start + len(list(run))
        runs.append((category, rf"\U{start:08x}-\U{end - 1:08x}"))
        start = end
    return runs
