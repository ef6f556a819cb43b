"""Values that only the types bound: the search writes them, and a port is compared on them."""

import pytest
from google.genai.errors import APIError

from rxadk import BasePlugin, java
from rxadk.parity import Comparison, JavaPlugin, ParityError, Scenario, assert_parity, check_port
from rxadk.parity._judge import Playthrough, judge
from rxadk.parity._traces.masks import Masks
from tests.support.parity import needs_java


class Reader(BasePlugin):
    def __init__(self):
        super().__init__("reader")
        self.open = 0

    def before_model_callback(self, context, request):
        self.open += 1
        context.state["questions"] = sum(
            self.role(each) == "user" and not self.has_result(each.parts or []) for each in request.contents
        )
        context.state["tools"] = sorted(tool.description for tool in request.tools_dict.values())

    def role(self, content):
        return "user" if content.role is None else content.role

    def has_result(self, parts):
        return any(part.function_response is not None for part in parts)

    def after_model_callback(self, context, response):
        context.state["cut"] = self.is_cut(response)

    def is_cut(self, response):
        return bool(response.interrupted)

    def on_model_error_callback(self, context, request, error):
        said = (
            f"{error.code}{error.status}"
            if isinstance(error, APIError)
            else java.to_string(self.message(error))
        )
        context.state["failure"] = f"{self.name_of(error)}{said}{self.open}"

    def message(self, error):
        return java.message(error)

    def name_of(self, error):
        return type(error).__name__


def scenario(name, **fields):
    return Scenario.model_validate({"name": name, "agent": {"name": "a"}} | fields)


def failing(error, kind):
    return scenario(kind, agent={"name": "a", "turns": [{"error": error, "error_kind": kind}]})


SCENARIOS = [
    failing("429 RESOURCE_EXHAUSTED. Wait.", "api"),
    failing("", "QuotaException"),
    scenario("built_in", agent={"name": "a", "tools": [{"name": "exit_loop", "kind": "exit_loop"}]}),
    scenario("ahead", plugins=[{"name": "p", "ahead": True, "hooks": {"before_model": "fail"}}]),
]


@pytest.fixture(scope="module")
def reader(classes, tmp_path_factory):
    file, original = tmp_path_factory.mktemp("raw") / "reader.jsonl", JavaPlugin("Reader", classpath=classes)
    return check_port(original, Reader, scenarios=SCENARIOS, builtin=False, search=100, record=file), file


@needs_java
def test_a_faithful_port_is_the_same_with_no_line_accepted(reader):
    report, file = reader
    assert report.verdict == "same", str(report)
    assert_parity(file, Reader)


@needs_java
@pytest.mark.parametrize(
    "wrong",
    [
        {"role": lambda _, content: content.role},
        {"has_result": lambda _, parts: bool(parts) and parts[0].function_response is not None},
        {"message": lambda _, error: str(error)},
        {"is_cut": lambda _, response: False},
        {"name_of": lambda _, error: type(error).__name__.replace("Quota", "")},
    ],
    ids=min,
)
def test_a_port_that_is_wrong_only_on_unusual_values_differs(reader, wrong):
    with pytest.raises(AssertionError, match="The port differs"):
        assert_parity(reader[1], type("Wrong", (Reader,), wrong))


def test_a_raw_scenario_cannot_compare_the_runtimes():
    played = Playthrough(Comparison(scenario("bare", messages=[{"raw": {}}]), []), [])
    with pytest.raises(ParityError, match="compared only at the hooks"):
        judge(played, None, Masks())
