"""Ready-made rules for the secrets that people most often paste into a chat."""

import re
from collections.abc import Iterator

_LONGEST_CARD = 37  # Sixteen digits in pairs, with three characters between them.
_THIRTEEN_DIGITS = re.compile(r"\d(?<!\d\d)(?=(?:[\W_]{0,3}+\d){12})")
_GROUP = re.compile(r"([\W_]{0,3}+)(\d{1,19}+)(?!\d)")
_SHORT_GROUP = re.compile(r"\d{1,3}([\W_]{1,3})")
_ISSUERS = re.compile(
    r"""4\d{12}(\d{3}){0,2}                                              # Visa
    | (5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}     # Mastercard
    | 3[47]\d{13}                                                        # American Express
    | 3(0[0-59]|[689]\d)\d{11}(\d\d)?                                    # Diners Club
    | (35\d\d|220[0-4]|6[024-7]\d\d|5[06-8]\d\d|81\d\d)\d{12,15}         # JCB, Mir, Discover, UnionPay, Maestro
    | 63\d{14}                                                           # Maestro, Elo
    """,
    re.VERBOSE,
)
_AS_PRINTED = re.compile(r"4 4 4( 4)?( [1-3])?|4 6 [45]")  # The sizes of the groups.
_LIST_PUNCTUATION = re.compile(r"""[,;:|"'()\[\]{}]""")
_DATE = r"[0-3]?\d\D[0-3]?\d\D(19|20)\d\d|([0-3]\d){2}(19|20)\d\d"
_DATE_RANGE = re.compile(rf"({_DATE})\D{{1,3}}({_DATE})")
_FLOAT = re.compile(r"\d+\.\d+(e[+-]\d+)?")
_BEFORE_A_POINT = re.compile(r"\d+\.\Z")
_LIST_NUMBER = re.compile(r"""(?<!\S)(?<!": )[1-9]\.\Z""")
_UUID_OR_HASH = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{32,}", re.IGNORECASE)
_EVERYTHING = re.compile(".+", re.DOTALL)


class CardNumbers:
    """Finds payment card numbers. Like a compiled pattern, it has `search` and `finditer`."""

    outline = re.compile(r"(?<!\d)(?![0179])\d(?:[\W_]{0,3}\d){12,18}[\W_]{0,3}")
    """Matches every card number, and the gap after it. A stream is held back while this may be under way."""

    def search(self, text: str, start: int = 0) -> re.Match[str] | None:
        """The first card number from `start` on, if any."""
        return _THIRTEEN_DIGITS.search(text, start) and next(self.finditer(text, start), None)

    def finditer(self, text: str, start: int = 0) -> Iterator[re.Match[str]]:
        """Each card number from `start` on. Two may overlap, since one can begin at any group of digits."""
        for candidate in _THIRTEEN_DIGITS.finditer(text, start):
            begin = candidate.start()
            if (end := _end_of_card(text, begin)) and not _is_inside_an_id(text, begin, end):
                yield from _EVERYTHING.finditer(text, begin, end)

    def __repr__(self) -> str:
        return "CARD_NUMBER"


def _end_of_card(text: str, begin: int) -> int | None:
    """Of the longest card number that begins there."""
    if int(text[begin]) in (0, 1, 7, 9):  # No issuer's, and most numbers in a text.
        return None
    # The layout would rule this out too, but a long row of small numbers must be quick to read.
    if (short := _SHORT_GROUP.match(text, begin)) and _follows_a_number(text, begin, short[1]):
        return None
    groups: list[re.Match[str]] = []
    digits, end, found = "", begin, None
    while (
        (group := _GROUP.match(text, end))
        and (end := group.end()) - begin <= _LONGEST_CARD
        and len(digits) < 19
    ):
        groups.append(group)
        digits += group[2] if group[2].isascii() else "".join(str(int(digit)) for digit in group[2])
        if _ISSUERS.fullmatch(digits) and _has_check_digit(digits) and _is_laid_out_as_a_card(text, groups):
            found = end
    return found


def _is_inside_an_id(text: str, begin: int, end: int) -> bool:
    """One random UUID in 2,000 holds digits that would pass for a card."""
    nearby = _UUID_OR_HASH.finditer(text, max(0, begin - _LONGEST_CARD), end + _LONGEST_CARD)
    return any(each.start() <= begin and end <= each.end() for each in nearby)


def _has_check_digit(digits: str) -> bool:
    """Luhn's rule."""
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _is_laid_out_as_a_card(text: str, groups: list[re.Match[str]]) -> bool:
    """One number in ten passes Luhn's rule, so the less a layout is like a card's, the more is asked of it."""
    begin, end = groups[0].start(), groups[-1].end()
    gaps, sizes = [group[1] for group in groups[1:]], [len(group[2]) for group in groups]
    if sum(sizes) < 15 and text[begin - 1 : begin] == "+":  # A telephone number.
        return False
    if not gaps:
        nearby = max(0, begin - 20)
        whole = _BEFORE_A_POINT.search(text, nearby, begin)
        return (
            not whole
            or bool(_LIST_NUMBER.search(text, nearby, begin))
            or not is_computed(text, whole.start())
        )
    goes_on = (
        text.startswith(gaps[-1], end) and text[end + len(gaps[-1]) : end + len(gaps[-1]) + 1].isdecimal()
    )
    is_in_a_list = goes_on or _follows_a_number(text, begin, gaps[0])
    has_punctuation = any(map(_LIST_PUNCTUATION.search, gaps))
    if _AS_PRINTED.fullmatch(" ".join(map(str, sizes))):
        is_two_fractions = gaps[::2] == [".", "."] and gaps[1] != "."
        return not (is_two_fractions or (has_punctuation and is_in_a_list))
    if (
        has_punctuation
        or ("." in gaps and (len(gaps) == 1 or len(set(gaps)) > 1))
        or _DATE_RANGE.fullmatch(text, begin, end)
    ):
        return False
    return min(sizes) >= 4 or (len(set(gaps)) == 1 and not is_in_a_list)


def is_computed(text: str, start: int) -> bool:
    """Whether a program would print the fraction there so. A number, a point and a card are too long for that."""
    number = match[0] if (match := _FLOAT.match(text, start)) else ""
    return number.startswith("0.") or repr(float(number)) == number


def _follows_a_number(text: str, begin: int, gap: str) -> bool:
    return text.endswith(gap, 1, begin) and text[begin - len(gap) - 1].isdecimal()


CARD_NUMBER = CardNumbers()
"""A payment card number, by its issuer's prefix, its length and its check digit."""

# ASCII classes, since \w and \b would take the letters of a script with no spaces for part of the key.
API_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"[sS][kK][-\u2010-\u2015][\w-]{16,}"  # OpenAI, Anthropic and others. Phones and editors change "sk-".
    r"|[sr]k_(?:live|test)_\w{16,}"  # Stripe
    r"|AIza[\w-]{30,}"  # Google
    r"|A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])"  # AWS
    r"|(?:gh[opsur]|github_pat)_\w{20,}"  # GitHub
    r"|xox[abeprs]-[\w-]{16,}"  # Slack
    r"|hf_[A-Za-z0-9]{30,}"  # Hugging Face
    r")",
    re.ASCII,
)
"""An API key or token that begins with a well-known prefix."""
