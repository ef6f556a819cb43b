"""`rxadk.java`, beside the JVM."""

import json
import math
import os
import re
import subprocess
from itertools import product

import pytest
from google.genai.types import Content

from rxadk import Event, java
from rxadk.parity._jvm.build import adk_classpath, program
from tests.support.parity import needs_java

SPACES = [chr(point) for point in range(0x3001) if chr(point).isspace() or point in (0, 8, 0x180E, 0x200B)]
TEXTS = ["", "a", "a\U0001f600b", "caf\xe9 cafe", "a,b,,c,,", ",a", "K\u212a k", "x\u200b1\u0663 [a.b] aa"]
TEXTS += ["m\xb2 caf\u0301\u0302e \u0301a _\u0301 \xe9\u0301 \u2167"]
TEXTS += ["x\U00011438a \U0001d400\u0301a x\U00011438\u0301a"]
TEXTS += [f"ab{end}ab{end}" for end in ("\n", "\r", "\r\n", "\x85", "\u2028", "\xa0", "\v")]
NUMBERS = ["7", "+7", "-0", "007", " 7", "7\n", "1_0", "", "-", "1.0", "\u0663", "\U0001d7d8"]
NUMBERS += [str(sign * 2**bits + off) for sign, bits, off in product((1, -1), (31, 63), (-1, 0))]
VALUES = [
    None,
    True,
    7,
    0.0,
    -0.0,
    2.0,
    0.001,
    1e-5,
    9999999.0,
    1e7,
    -1.25e10,
    1 / 3,
    {"a": [1, None], "b": {}},
]
PATTERNS = [
    *(
        r"\w+",
        r"\d",
        r"\s",
        r"\bcaf\b",
        r"\b",
        r"\B\w",
        r"(?i)k",
        r"(?iU)k",
        r"(?U)\w+",
        r".+",
        r"(?s).+",
        r"b$",
        r"^a",
    ),
    *(r"(?m)b$", r"(?m)^", r"(?m)$", r"b\Z", r"b\z", r"\R", r"\h", r"[\v,]", r"\Q[a.b]\E", r"[.$^]", r"[]a]"),
    *(r"(?<one>a)\k<one>", r"(?<!a)b", r"\p{Cf}", r"[\p{Nd}x]+", r"\P{Alpha}", r"\p{Punct}", r"a++b", r"\\."),
]
PARTS = [
    [],
    [{"text": "a"}, {"text": "b"}],
    [{"text": "a", "thought": True}],
    [{"functionCall": {"name": "f"}}],
]
EVENTS = [
    {"author": "a", "content": {"parts": parts}, "partial": partial} | more
    for parts in (*PARTS, [{"codeExecutionResult": {}}])
    for partial in (False, True)
    for more in (
        {"actions": {}},
        {"actions": {"skipSummarization": True}},
        {"actions": {}, "longRunningToolIds": ["1"]},
    )
]
CALLS = [
    *product(["length", "trim", "strip", "is_blank"], [*TEXTS, *SPACES, *(f"{s}a{s}" for s in SPACES)]),
    *product(["substring"], ["a\U0001f600b"], range(-1, 6), range(6)),
    *product(["to_string"], VALUES),
    *product(["parse_int", "parse_long"], NUMBERS),
    *product(["int_value", "long_value"], (7, -2.5, 2**31, -(2**31) - 1, 2**63, 1e10, -1e10, 1e19, -1e19)),
    *product(["divide", "remainder"], (-7, 0, 7), (-2, 0, 2)),
    *product(["split"], TEXTS, [",", "(,)", r"\s+", "(?=a)"]),
    *product(["text"], ["{}", *(json.dumps({"parts": parts}) for parts in PARTS)]),
    *product(["final_response"], map(json.dumps, EVENTS)),
    *product(["pattern"], PATTERNS, TEXTS),
]


def ours(jdk, name, *args):
    if name == "pattern":
        return java.pattern(args[0], jdk=jdk).sub(r"<\g<0>>", args[1])
    if name == "text":
        return java.text(Content.model_validate_json(args[0]))
    if name == "final_response":
        return java.final_response(Event.model_validate_json(args[0]))
    try:
        return getattr(java, name)(*args)
    except (ValueError, IndexError, ZeroDivisionError):
        return {"refused": True}


@needs_java
def test_each_function_gives_what_the_jvm_gives(classes):
    options = ["-XX:TieredStopAtLevel=1", "-cp", os.pathsep.join([adk_classpath(), *classes])]
    command = [program("java"), *options, "Semantics"]
    done = subprocess.run(command, input=json.dumps(CALLS).encode(), capture_output=True, check=True)
    jdk, answers = json.loads(done.stdout)
    results = [(call, ours(jdk, *call), answer) for call, answer in zip(CALLS, answers, strict=True)]
    assert [each for each in results if each[1] != each[2]] == []


def test_numbers_that_json_cannot_carry():
    assert java.to_string([math.nan, math.inf, -math.inf]) == "[NaN, Infinity, -Infinity]"
    assert [java.int_value(each) for each in (math.nan, math.inf)] == [0, 2**31 - 1]


@pytest.mark.parametrize("regex", ["[a-z&&b]", "[a[b]]", r"\p{IsLatin}", "a(?s:.)", "a(?i)b", r"[\P{L}]"])
def test_syntax_that_python_would_misread_is_refused(regex):
    with pytest.raises(re.error):
        java.pattern(regex)
