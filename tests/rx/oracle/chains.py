"""Seeded chains, made from rules.txt."""

import ast
import itertools
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

TYPES = {"F": "Flowable", "M": "Maybe", "S": "Single", "C": "Completable"}
HORIZON = 10**6
NOTHING, CANCEL, ALL = 0, -1, -2


def read_rules():
    rules = defaultdict(list)
    for line in Path(__file__).with_name("rules.txt").read_text().splitlines():
        if line.startswith("["):
            *kinds, group = line.strip("[]").split()
        elif line and not line.startswith("#"):
            for kind in kinds:
                rule = re.sub(r"\bX(\d?)\b", rf"{kind[0]}\1", line).replace("Type", kind)
                rules[kind, group] += spelled_out(rule)
    return rules


def spelled_out(rule):
    """One (Python, Java) pair for each choice in braces. Java's nth braces follow Python's nth."""
    python, _, java = rule.partition(" => ")
    braces = re.compile(r"\{(.*?)\}")

    def chosen(text, picks):
        picks = iter(picks)
        return braces.sub(lambda match: match[1].split("|")[next(picks)], text)

    choices = itertools.product(*(range(each.count("|") + 1) for each in braces.findall(python)))
    return [(chosen(python, picks), chosen(java or python, picks)) for picks in choices]


RULES = read_rules()


class Chain(NamedTuple):
    python: str
    java: str
    script: list  # The reader's (time, request) pairs.


def chain(seed):
    dice, numbers = random.Random(seed), itertools.count(1)

    def source(kind, depth):
        python, java = dice.choice(RULES[kind, "operators" if depth > 0 else "sources"])
        holes = re.compile(r"\b(vs|[FMSCnvtek]\d?)\b")
        filled = {}
        for index, name in enumerate(dict.fromkeys(holes.findall(python))):
            if name[0] in TYPES:
                filled[name] = source(TYPES[name[0]], dice.randrange(depth) if index else depth - 1)
            else:
                filled[name] = (value(name),) * 2
        return [
            holes.sub(lambda hole, i=i: filled[hole[1]][i], text) for i, text in enumerate((python, java))
        ]

    def value(name):
        if name == "vs":
            return str([dice.randrange(10) for _ in range(dice.randrange(5))])
        return {
            "n": lambda: str(dice.randint(1, 3)),
            "v": lambda: str(dice.randrange(10)),
            "t": lambda: f"seconds({dice.randint(1000, 9999)})",
            "e": lambda: f"Boom({100 + next(numbers)})",
            "k": lambda: str(next(numbers)),
        }[name[0]]()

    kind = dice.choice(["Flowable"] * 3 + list(TYPES.values()))
    python, java = source(kind, dice.randint(1, 4))
    is_counted = kind == "Flowable" and dice.random() < 0.5
    steps = [dice.randint(1, 3) for _ in range(dice.randrange(4))] if is_counted else []
    steps += dice.choice([[], [], [CANCEL], [ALL]])
    times = sorted(dice.sample(range(1, 15000), len(steps)))
    script = [
        (0, dice.randrange(3) if is_counted else ALL),
        *zip(times, steps, strict=True),
        (HORIZON, CANCEL),
    ]
    return Chain(python, java, script)


def prefix_form(java):
    """The expression as Oracle.java reads it: each node is its kind, a word, and how many nodes are under it."""

    def node(kind, word, parts=()):
        return " ".join([kind, str(word), str(len(parts)), *map(written, parts)])

    def written(tree):
        match tree:
            case ast.Call(func=ast.Attribute(value=target, attr=name), args=args):
                return node("call", re.sub(r"_(.)", lambda m: m[1].upper(), name), [target, *args])
            case ast.Call(func=ast.Name(id=name), args=args):
                return node("function", name, args)
            case ast.Lambda(body=body):
                return node("lambda", "-", [body])
            case ast.List(elts=items):
                return node("list", "-", items)
            case ast.Name(id=name) | ast.Constant(value=bool(name)):
                return node("name", name)
        return node("int", tree.value)

    return written(ast.parse(java, mode="eval").body)
