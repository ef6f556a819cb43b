import dataclasses
import datetime
import enum
import functools
import gc
import weakref
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, Strict
from typing_extensions import TypedDict

from rxadk import AgentTool, FunctionTool
from tests.support.core import Chat, agent, call, plugin, results


class Size(enum.Enum):
    LARGE = "large"


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    size: Size
    day: datetime.date
    count: int
    spot: tuple[int, int] = (0, 0)


ORDER = {"size": "large", "day": "2027-01-01", "count": 2}
PARSED = Order(size=Size.LARGE, day=datetime.date(2027, 1, 1), count=2)
REFUSED = object()


def received(hint, sent, *plugins, default=...):
    got = []

    def work(value: hint = default):
        got.append(value)

    (result,) = results(Chat(agent(call("work", {"value": sent}), "done", tools=[work]), *plugins).ask())
    assert bool(got) != ("Invalid arguments" in result.get("error", ""))
    return got[0] if got else REFUSED


@pytest.mark.parametrize(
    ("hint", "sent", "meant"),
    [
        (Order, ORDER | {"spot": [0, 0]}, PARSED),
        (Order, ORDER | {"count": 2.0}, PARSED),
        (Order, ORDER | {"count": "2", "spot": "[0, 0]"}, PARSED),
        (Order | None, '{"size": "large", "day": "2027-01-01", "count": 2}', PARSED),
        (list[Order] | int, ['{"size": "large", "day": "2027-01-01", "count": 2}'], [PARSED]),
        (list[str], '["a", "b"]', ["a", "b"]),
        (list[int], '"[1]"', [1]),
        (dict[str, list[int]], '{"a": "[1]"}', {"a": [1]}),
        (int | None, "null", None),
        (Literal[1, 2], "2", 2),
        (Annotated[bool, Strict()], "true", True),
        (str, '["stays text"]', '["stays text"]'),
        (str | list[int], "[1]", "[1]"),
        (str | None, "null", "null"),
        (list[str], "a, b", REFUSED),
        (list[int], "[1, ", REFUSED),
        (list[int], "[" * 5000, REFUSED),
        (dict[str, int], {"a": None}, REFUSED),
        (int, "true", REFUSED),
        (int, 2.5, REFUSED),
        (int, None, REFUSED),
    ],
    ids=lambda value: repr(value)[:30] if value is not REFUSED else "refused",
)
def test_arguments_are_read_as_json_and_mended_where_the_meaning_is_plain(hint, sent, meant):
    assert received(hint, sent) == meant


class Options(BaseModel):
    dry_run: bool = False
    tag: str = Field("", alias="label")


class ByName(Options, populate_by_name=True):
    pass


class Open(Options, extra="allow"):
    pass


@dataclasses.dataclass
class Flags:
    dry_run: bool = False


class Switches(TypedDict, total=False):
    dry_run: bool


@pytest.mark.parametrize("hint", [Options, Options | None, Flags, Switches])
def test_an_unknown_field_goes_back_to_the_model(hint):
    assert received(hint, {"dry_run": True}) is not REFUSED
    assert received(hint, {"dryRun": True}) is REFUSED
    assert received(hint, '{"dryRun": true}') is REFUSED
    assert received(dict[str, list[hint]], {"all": [{}, {"dryRun": True}]}) is REFUSED


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (Options, {"label": "a"}),
        (Open, {"more": 1}),
        (Options | dict, {"more": 1}),
        (ByName, {"tag": "a"}),
        (dict[int, str], {"1": "a"}),
    ],
)
def test_a_field_that_the_type_has_a_place_for_does_not(hint, sent):
    assert received(hint, sent) is not REFUSED


def test_nor_does_one_that_a_hook_adds():
    adds = plugin(before_tool=lambda tool, args, context: args["value"].update(tenant="acme"))
    assert received(Options, {"dry_run": True}, adds) == Options(dry_run=True)


def test_null_means_the_default():
    assert received(int, None, default=7) == 7


def test_an_object_that_a_hook_puts_in_arrives_as_it_is():
    hook = plugin(before_tool=lambda tool, args, _: args.update(value=PARSED))
    assert received(object, 1, hook) == PARSED


def test_an_agents_input_is_read_the_same_way():
    child = agent("ok", name="child", input_schema=Order)
    Chat(agent(call("child", ORDER | {"count": 2.0}), "done", tools=[AgentTool(child)])).ask()
    assert Order.model_validate_json(child.model.requests[0].contents[0].parts[0].text) == PARSED


def declared(docstring):
    def cancel(code: str, tool_context=None, **options):
        pass

    cancel.__doc__ = docstring
    declaration = FunctionTool(cancel).declaration()
    return declaration.description, declaration.parameters_json_schema["properties"]["code"].get(
        "description"
    )


@pytest.mark.parametrize(
    ("entries", "rest"),
    [
        ("Args:\n    code (str): The\n        code.\n    tool_context: Ours.", "Note:\n    Not today."),
        ("Args:\n    code: The\n        code.", "Raises:\n    KeyError: Ask again.\n\nAnd a last word."),
        (
            "Args:\n    code: The\n        code.",
            "Side effects:\n    Sends mail.\n\nExample:\n    cancel('Q')",
        ),
        ("Parameters\n----------\ncode : str\n    The\n    code.", "Warnings\n--------\nNot today."),
        (":param code: The\n    code.\n:type code: str", ":raises KeyError: Ask again."),
    ],
)
def test_a_parameters_entry_goes_to_the_schema_and_all_else_to_the_description(entries, rest):
    assert declared(f"Cancel.\n\n{entries}\n\n{rest}") == (f"Cancel.\n\n{rest}", "The\ncode.")


@pytest.mark.parametrize(
    ("docstring", "kept"),
    [
        ("Cancel.\n\nArgs:\n    code: The code.\n    reason: Any words.", "Args:\n    reason: Any words."),
        ("Cancel.\n\nArgs:\n    code ('A' or 'B'): The code.", "('A' or 'B')"),
        ("Cancel.\n\nArgs:\n    code - The code.", "code - The code."),
        ("Args:\n    code: No summary comes first.", "Args:\ncode: No summary comes first."),
        ("Cancel.\n\nReturns:\n    status: 'gone' or 'kept'.", "Returns: status: 'gone' or 'kept'."),
    ],
)
def test_what_the_schema_has_no_place_for_stays_in_the_description(docstring, kept):
    assert kept in declared(docstring)[0]


def make_tool(hint, default, secret=None):
    def work(value: hint = default):
        return [value, secret]

    return FunctionTool(work)


def schema_of(tool):
    return tool.declaration().parameters_json_schema["properties"]["value"]


def test_tools_made_from_one_definition_share_only_what_is_the_same():
    first, second = make_tool(int, 1, "first"), make_tool(int, 1, "second")
    assert first._parameters is second._parameters
    schema_of(first)["maximum"] = 3
    assert "maximum" not in schema_of(second) | schema_of(make_tool(int, 1))
    assert results(Chat(agent(call("work"), "done", tools=[second])).ask()) == [{"result": [1, "second"]}]
    assert schema_of(make_tool(int, True))["default"] is True
    assert schema_of(make_tool(str, 1))["type"] == "string"


def test_a_bound_argument_is_not_kept_alive():
    database = {"rows"}
    gone = weakref.ref(database)
    FunctionTool(functools.partial(lambda database: None, database=database), name="work")
    del database
    gc.collect()
    assert gone() is None
