"""The guards read what the model and the user will read."""

import codecs
import json
import re

import pytest
from google.genai import types

from rxadk import LlmResponse
from rxadk.plugins import CARD_NUMBER, GuardrailPlugin, RedactionPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat, chunks, results

CARD, SIXTEEN = "4242424242424242", r"\b\d{16}\b"


def nested(text, levels):
    for _ in range(levels):
        text = json.dumps({"note": text})
    return text


def innermost(text, levels):
    for _ in range(levels):
        text = json.loads(text)["note"]
    return text


@pytest.mark.parametrize("levels", [1, 2, 4])
@pytest.mark.parametrize("rule", [SIXTEEN, lambda text: re.sub(SIXTEEN, "[REDACTED]", text)])
def test_a_tools_json_text_is_redacted(rule, levels):
    def fetch() -> str:
        return nested(f"Card:\n{CARD}", levels)

    events = Chat([ScriptedLlm.call("fetch"), "ok"], RedactionPlugin(rule), tools=[fetch]).events()
    assert innermost(results(events)[0]["result"], levels) == "Card:\n[REDACTED]"


@pytest.mark.parametrize(
    ("pattern", "text", "clean"),
    [
        (r"\w+@x\.com", r'"Mail:\nann@x.com"', r'"Mail:\n#"'),
        (r"\d{4}", r'"wait\u2026"', r'"wait\u2026"'),
        ("nick", r"C:\nick\temp", r"C:#\temp"),
        (r'key="(?:[^"\\]|\\.)*"', r'key="a\"b" ok', "# ok"),
    ],
)
def test_a_match_never_cuts_an_escape_in_two(pattern, text, clean):
    assert RedactionPlugin(pattern, replacement="#").redact(text) == clean


@pytest.mark.parametrize("rule", [r"\bGrünspecht\b", lambda text: "\nGrünspecht" in text])
@pytest.mark.parametrize("levels", [1, 2])
def test_the_guardrail_judges_decoded_text(rule, levels):
    text = nested("Projekt\nGrünspecht", levels)
    assert Chat([text], GuardrailPlugin(deny_output=rule, message="no")).say() == "no"
    assert Chat([], GuardrailPlugin(deny_input=rule, message="no")).say(text) == "no"


@pytest.mark.parametrize("pattern", [SIXTEEN, r"\d{5,}", r"\b(?:\d[ .-]?){12,18}\d\b"])
def test_fractions_stay_whole_and_whole_numbers_do_not(pattern):
    plugin = RedactionPlugin(pattern, replacement="#", longest=40)
    fractions = [1 / 3, -100 / 7, 1e-7 / 3]
    assert plugin.redact([*fractions, int(CARD), float(CARD)])[:4] == [*fractions, "#"]
    assert "#" in plugin.redact(float(CARD))
    text = f"{json.dumps(fractions)} {1 / 3} {CARD}."
    events = Chat([list(text)], plugin).events(stream=True)
    assert chunks(events) == events[-1].text == text.replace(CARD, "#")


@pytest.mark.parametrize(
    ("pattern", "text", "clean"),
    [
        (r"\d+\.\d\d", "pay 12.50", "pay #"),
        (r"\d{3}\.\d{4}", "1.800.555.0199", "1.800.#"),
        (r"\d{4} \d{4}", "1.4242 4242", "1.#"),
    ],
)
def test_a_point_alone_does_not_make_a_fraction(pattern, text, clean):
    assert RedactionPlugin(pattern, replacement="#").redact(text) == clean


@pytest.mark.parametrize("text", ["1.{}", "Mine are 1.{} and more", "Cards:\n12.{}", "Order 12345.{}"])
def test_a_card_after_a_number_and_a_point_is_a_card(text):
    assert RedactionPlugin(CARD_NUMBER, replacement="#").redact(text.format(CARD)) == text.format("#")


def test_a_pattern_that_includes_the_point_applies_to_floats():
    plugin = RedactionPlugin([r"\d\d\.\d{4,}", r"\d{5,}"], replacement="#")
    assert plugin.redact([48.85837012345678, 48.8583, 1 / 3, 2.5]) == ["#", "#", 1 / 3, 2.5]
    assert plugin.redact("at 48.85837012345678") == "at #"


@pytest.mark.parametrize("codec", ["cp1252", "utf-16"])
def test_a_file_of_no_known_type_that_cannot_be_read_is_an_error(codec):
    run = Chat([], RedactionPlugin(SIXTEEN)).run(
        upload(f"é {CARD}".encode(codec), "application/octet-stream")
    )
    assert "Save it as UTF-8" in str(run.assert_error(ValueError).error)


def upload(data, mime_type):
    return types.Part(inline_data=types.Blob(data=data, mime_type=mime_type, display_name="notes"))


@pytest.mark.parametrize(
    ("mime_type", "mark", "codec"),
    [
        ("application/xml", b"", "utf-8"),
        ("Application/LD+JSON", b"", "utf-8"),
        ("application/x-yaml", codecs.BOM_UTF8, "utf-8"),
        ("message/rfc822", b"", "utf-8"),
        ("image/svg+xml", b"", "utf-8"),
        ("application/octet-stream", b"", "utf-8"),
        ("application/vnd.ms-excel", b"", "utf-8"),
        ("text/csv; charset=UTF-16", b"", "utf-16"),
        ("text/csv;charset=utf-16be", b"", "utf-16-be"),
        ('text/plain; format=flowed; Charset="windows-1252"', b"", "cp1252"),
    ],
)
def test_a_text_file_is_read_and_saved_in_its_own_encoding(mime_type, mark, codec):
    file = upload(mark + f"{CARD} Grün\r\n".encode(codec), mime_type)
    (chat := Chat(["ok"], RedactionPlugin([r"^\d{16}", "Grün"], replacement="#"))).say(file)
    assert chat.model.requests[0].contents[0].parts[0].inline_data.data == mark + "# #\r\n".encode(codec)
    assert Chat([], GuardrailPlugin(deny_input="Grün", message="no")).say(file) == "no"


def test_a_binary_file_is_left_alone_even_with_a_charset():
    file = upload(b"%PDF \xff " + CARD.encode(), "application/pdf; charset=utf-8")
    assert RedactionPlugin(SIXTEEN).redact(file) is file


@pytest.mark.parametrize("guard", [RedactionPlugin(SIXTEEN), GuardrailPlugin(deny_input=SIXTEEN)])
@pytest.mark.parametrize(
    ("charset", "codec"),
    [
        ("klingon", "utf-8"),
        ("base64", "utf-8"),
        ("utf-8", "utf-16-le"),
        ("utf-8", "cp1252"),
        ("utf-16", "utf-8"),
        ("latin-1", "utf-16"),
    ],
)
def test_an_unknown_or_wrong_charset_is_named_and_nothing_is_stored(guard, charset, codec):
    chat = Chat(["ok"], guard)
    run = chat.run(upload(f"é {CARD} ".encode(codec), f"text/plain; charset={charset}"))
    message = str(run.assert_error(ValueError).error)
    assert f"'{charset}'" in message and "'notes'" in message and CARD not in message
    assert (chat.session().events, chat.say()) == ([], "ok")


def test_such_a_file_that_is_already_stored_does_not_block_its_session():
    chat = Chat(["one", "two"])
    chat.say(upload(CARD.encode(), "text/plain; charset=klingon"))
    chat.runner.plugin_manager.register_plugin(RedactionPlugin(SIXTEEN))
    assert chat.say() == "two"
    assert chat.model.requests[1].contents[0].parts[0].text == "[Withheld by policy.]"


def test_tokens_that_spell_a_secret_are_dropped():
    tokens = [types.LogprobsResultCandidate(token="4242")] * 4
    reply = LlmResponse.from_text(CARD, logprobs_result=types.LogprobsResult(chosen_candidates=tokens))
    (event,) = Chat([reply], RedactionPlugin(SIXTEEN)).events()
    assert "4242" not in event.model_dump_json(
        exclude={"id", "invocation_id", "step", "outcomes", "timestamp"}
    )


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (f'{{"card": {CARD}, "n": 1}}', {"card": "[REDACTED]", "n": 1}),
        ('{"a":"password: x","n":1}', {"a": "password: [REDACTED]", "n": 1}),
        (
            '{"a":"password: x","pin":1234,"n":[1]}',
            {"a": "password: [REDACTED]", "pin": "[REDACTED]", "n": [1]},
        ),
    ],
)
def test_cleaned_json_stays_valid_and_keeps_its_other_values(text, clean):
    plugin = RedactionPlugin([CARD_NUMBER, r"(?<=password: )\S+", r'(?<="pin":)\d+'])
    assert json.loads(Chat([text], plugin).say()) == clean


@pytest.mark.parametrize("codec", ["cp1252", "utf-16", "utf-16-be"])
def test_text_that_is_sent_as_a_spreadsheet_and_cannot_be_read_is_an_error(codec):
    def sent(data):
        file = types.Part.from_bytes(data=data, mime_type="application/vnd.ms-excel")
        return Chat(["ok"], RedactionPlugin(CARD_NUMBER)).run(file)

    sent(f"René,{CARD}\r\n".encode(codec)).assert_error(UnicodeError)
    sent(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0").assert_complete()


@pytest.mark.parametrize(
    ("rule", "data"),
    [
        (r"""password["':= ]+\S+""", {"password": "hunter2", "n": 1}),
        (r"password.*", {"password": "hunter2"}),
        (r"password.*", {"name": "password", "value": "hunter2"}),
        (r"password\W+\S+", ["password", "hunter2"]),
        ([r'(?<="token": ")[^"]+', r"pin \S+"], {"token": "hunter2 pin 12", "n": 1}),
    ],
)
def test_a_value_in_json_is_known_by_the_label_before_it(rule, data):
    clean = RedactionPlugin(rule).redact(json.dumps(data))
    assert json.loads(clean) and "hunter2" not in clean


def test_a_guard_is_not_asked_about_each_string_that_it_left_alone():
    asked = []

    def rule(text):
        asked.append(text)
        return text.replace(CARD, "#")

    RedactionPlugin(rule).redact(json.dumps([int(CARD), *"abcdef"]))
    assert len(set(asked)) == 1


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("x-tar", b"a.txt\0\0\0\0ustar\0hi\0\0"),
        ("x-protobuf", b"\n\x0bhello world \x96*"),
        ("msgpack", b"\x81\xa1a\xa1b"),
    ],
)
def test_a_binary_file_with_no_control_codes_is_passed_on(kind, data):
    file = types.Part.from_bytes(data=data, mime_type=f"application/{kind}")
    assert Chat(["ok"], RedactionPlugin(CARD_NUMBER)).say(file) == "ok"


def test_a_string_that_lost_its_closing_quote_keeps_its_escapes():
    clean = RedactionPlugin("pin .*").redact(json.dumps({"note": "René\npin 12"}))
    assert json.loads(clean) == {"note": "René\n[REDACTED]"}


def test_two_secrets_in_a_row_in_a_url_each_leave_a_mark():
    assert RedactionPlugin(CARD_NUMBER).redact(f"q={CARD}%20{CARD}%2050") == "q=[REDACTED]%20[REDACTED]%2050"
