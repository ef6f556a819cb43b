import json

import pytest

from rxadk.parity import ParityError, load_scenarios

GOOD = '{\n "name": "café",\n "agent": {"name": "a", "turns": ["hello"]}\n}\n'


def load(tmp_path, data):
    path = tmp_path / "mine.json"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_scenarios(path)


def agent(**fields):
    return json.dumps({"name": "x", "agent": {"name": "a", **fields}})


def hooks(**steps):
    return json.dumps({"name": "x", "agent": {"name": "a"}, "plugins": [{"name": "p", "hooks": steps}]})


@pytest.mark.parametrize(
    "saved",
    [GOOD.replace("\n", "\r\n"), GOOD.encode("utf-8-sig"), GOOD.encode("utf-16"), f"\n\n[{GOOD}]\n\n"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    [scenario] = load(tmp_path, saved)
    assert (scenario.name, scenario.agent.turns[0].text) == ("café", "hello")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GOOD.replace('"café",', '"café"'), "line 3, column 2: not valid JSON"),
        (GOOD.encode("cp1252"), "line 2: not UTF-8"),
        ("", "line 1, column 1"),
        ("[]", "holds no scenario"),
        ("[1]", "the scenario: should be an object"),
        (f'[{GOOD}, {{"name": "y"}}]', "scenario 2:\n  agent: Field required"),
        ('{"name": "x", "name": "y"}', "two fields of one object are named 'name'"),
        (agent(turns=["hi", {"txet": "x"}]), "agent.turns[1].txet: there is no such field"),
        (agent(turns=[{"delay": "5"}]), "agent.turns[0].delay: Input should be a valid number"),
        (agent(tools=["look up"]), "agent.tools[0].name: should be letters and digits"),
        (agent(tools=["t", "t"]), "two tools are named 't'"),
        (agent(tools=[{"name": "t", "kind": "exit_loop"}]), "must be named 'exit_loop'"),
        (agent(tools=[{"name": "t", "state": {"k": None}}]), "agent.tools[0].state: ADK Java's state cannot"),
        (agent(tools=[{"name": "t", "result": {"k": float("nan")}}]), "NaN"),
        (
            agent(turns=[{"raw": {"model_version": "v"}}]),
            "agent.turns[0].raw.model_version: there is no such field",
        ),
        (agent(turns=[{"error": "429", "error_kind": "api"}]), 'reads like "429 RESOURCE_EXHAUSTED.'),
        (agent(kind="loop", turns=["hi"]), "a loop agent has no model, so it takes no turns"),
        (agent(sub_agents=[{"name": "a"}]), "two agents are named 'a'"),
        (hooks(beforeModel="pass"), "plugins[0].hooks.beforeModel: Input should be 'on_user_message'"),
        (hooks(close="answer"), "plugins[0]: close returns a Completable"),
        (hooks(before_run={"state": {"k": 1}}), "before_run has no callback context"),
        pytest.param("[" * 100_000, "nested more than 100 deep", id="deep"),
        pytest.param(
            '{"name":"x","agent":' + '{"name":"a","sub_agents":[' * 300 + "]}" * 300 + "}",
            "nested more than 100 deep",
            id="deep-agents",
        ),
        pytest.param(" " * 5_000_001, "over 5,000,000 bytes", id="large"),
    ],
)
def test_a_bad_file_gets_its_line_or_field_named(tmp_path, data, message):
    with pytest.raises(ParityError, match=r"mine\.json") as raised:
        load(tmp_path, data)
    assert message in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ParityError, match=r"gone\.json: No such file"):
        load_scenarios(tmp_path / "gone.json")
