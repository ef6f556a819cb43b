"""Generated messages with and without a secret, and how the detectors do on them.

For the manual's table, run `python -m tests.support.detector_corpus`.
"""

import datetime
import random
import string
import uuid

from rxadk.plugins import API_KEY, CARD_NUMBER, RedactionPlugin

SENTENCES = [
    "{}",
    "My number is {}.",
    "我的号码是{}谢谢",
    "番号は{}です",
    "номер:{}, спасибо",
    "رقمي {} شكرا",
    "หมายเลข{}ครับ",
    "**{}** or _{}_",
    '{{"value": "{}"}}',
    "Here:\r\n{}\r\nThanks",
]
GAPS = [" ", "-", ".", "  ", " - ", "\u00a0", "\u2013", "\u3000", "\n", "\r\n", " / ", "_", "\u200b", ", "]
ISSUERS = [("4", 16), ("4", 13), ("4", 19), ("51", 16), ("55", 16), ("2221", 16), ("2720", 16), ("34", 15)]
ISSUERS += [
    ("37", 15),
    ("36", 14),
    ("6011", 16),
    ("65", 16),
    ("3528", 16),
    ("62", 16),
    ("62", 19),
    ("2200", 16),
]
ALNUM = string.ascii_letters + string.digits


def some(draw, alphabet, count):
    return "".join(draw.choices(alphabet, k=count))


def digits(draw, count):
    return some(draw, string.digits, count)


def card(draw):
    prefix, length = draw.choice(ISSUERS)
    body = prefix + digits(draw, length - len(prefix) - 1)
    total = sum([0, 2, 4, 6, 8, 1, 3, 5, 7, 9][int(each)] for each in body[::-2]) + sum(
        map(int, body[-2::-2])
    )
    return body + str(-total % 10)


def in_groups(number, size=4):
    if size == 4 and len(number) in (14, 15):
        return [number[:4], number[4:10], number[10:]]
    return [number[at : at + size] for at in range(0, len(number), size)]


def mistyped(draw):
    number = card(draw)
    return " ".join(in_groups(number[:-1] + str((int(number[-1]) + draw.randrange(1, 10)) % 10)))


def in_other_digits(draw):
    zero = draw.choice([0xFF10, 0x0660, 0x06F0, 0x0966])
    return " ".join(in_groups(card(draw))).translate({ord(str(each)): zero + each for each in range(10)})


def key(draw):
    prefix, length = draw.choice(
        [("sk-", 48), ("sk-proj-", 120), ("sk-ant-api03-", 95), ("AIza", 35), ("ghp_", 36), ("sk_live_", 24)]
    )
    return prefix + some(draw, ALNUM, length)


def moment(draw):
    return datetime.datetime.fromtimestamp(draw.uniform(1e9, 2.2e9), datetime.UTC)


def timestamp(draw):
    when = moment(draw)
    counted = [str(int(when.timestamp() * unit)) for unit in (1e3, 1e6, 1e9)]
    return draw.choice([*counted, when.isoformat(), f"{when:%Y%m%d%H%M%S}", f"{when:%Y-%m-%d %H.%M.%S.%f}"])


def date_range(draw):
    form = draw.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%m-%Y", "%Y%m%d", "%d%m%Y", "%d %m %Y"])
    return draw.choice([" ", "-", " - ", "/"]).join(moment(draw).strftime(form) for _ in "ab")


def isbn(draw):
    groups = [draw.choice(["978", "979"]), *(digits(draw, size) for size in (1, 3, 5, 1))]
    return draw.choice(["", "-", " "]).join(groups)


def numbers(draw, gap, low, high):
    return gap.join(str(draw.randrange(low, high)) for _ in range(draw.randrange(4, 12)))


SECRETS = {
    "Cards, with no gaps": card,
    "Cards, grouped as printed": lambda draw: draw.choice(GAPS).join(in_groups(card(draw))),
    "Cards, with a different gap each time": lambda draw: "".join(
        each + draw.choice(GAPS) for each in in_groups(card(draw))
    ).rstrip("".join(GAPS)),
    "Cards, in ones, twos, threes or eights": lambda draw: draw.choice(" -").join(
        in_groups(card(draw), draw.choice([1, 2, 3, 8]))
    ),
    "Cards, in another script's digits": in_other_digits,
    "Cards with one digit wrong": mistyped,
    "Keys": key,
    "Keys, run together with a Latin word": lambda draw: "key" + key(draw),
}
HARMLESS = {
    "Timestamps": timestamp,
    "Date ranges": date_range,
    "ISBNs": isbn,
    "Fractions": lambda draw: str(draw.randrange(1, 10**5) / draw.randrange(1, 1000)),
    "Phone numbers": lambda draw: (
        "+"
        + draw.choice(["", " ", "-"]).join(
            [
                draw.choice(["1", "44", "49", "55", "86"]),
                digits(draw, 3),
                digits(draw, draw.choice([3, 4])),
                digits(draw, 4),
            ]
        )
    ),
    "UUIDs and hashes": lambda draw: draw.choice(
        [str(uuid.UUID(bytes=draw.randbytes(16))), draw.randbytes(32).hex()]
    ),
    "Lists of numbers, with commas": lambda draw: numbers(draw, ", ", 1, 10_000),
    "Lists of four-digit numbers, with spaces": lambda draw: numbers(draw, " ", 1000, 10_000),
    "Random numbers of 13 to 19 digits": lambda draw: digits(draw, draw.randrange(13, 20)),
}


def errors(kind, count, seed=0):
    """The messages of one kind that redaction gets wrong. A secret is missed if any of it is left."""
    draw, redact = random.Random(f"{seed} {kind}"), RedactionPlugin([CARD_NUMBER, API_KEY]).redact
    wrong = []
    for _ in range(count):
        sentence, value = draw.choice(SENTENCES), (SECRETS | HARMLESS)[kind](draw)
        right = "[REDACTED]" if kind in SECRETS else value
        clean = redact(message := sentence.format(value, value))
        # An underscore after a key could be part of it, so it may go too.
        if clean.rstrip("_") != sentence.format(right, right).rstrip("_"):
            wrong.append(message)
    return wrong


def table(count=2000, seed=1):
    return [
        f"| {kind} | {len(errors(kind, count, seed)) / count:.1%} {'missed' if kind in SECRETS else 'redacted'} |"
        for kind in SECRETS | HARMLESS
    ]


if __name__ == "__main__":
    print(*table(), sep="\n")
