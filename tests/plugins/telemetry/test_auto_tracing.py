import importlib
import inspect
import json
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rxadk import AgentTool, LlmAgent
from rxadk.plugins import AutoTracingPlugin, OpenTelemetryPlugin, RedactionPlugin
from rxadk.testing import ScriptedLlm, make_invocation, marbles
from tests.support.exporters import converse, support
from tests.support.traced_shop import front, stock

SHOP = "tests.support.traced_shop"


@pytest.fixture
def otel():
    provider, exporter, plugins = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def plugin(packages=(SHOP,), **options):
        plugins.append(
            AutoTracingPlugin(extra_scope_prefixes=packages, tracer=provider.get_tracer("t"), **options)
        )
        return plugins[-1]

    def start(*args, **options):
        plugin(*args, **options).before_run_callback(make_invocation())
        return plugins[-1]

    def spans():
        done = exporter.get_finished_spans()
        names = {span.context.span_id: span.name for span in done}
        return [[s.name, names.get(s.parent and s.parent.span_id), dict(s.attributes)] for s in done]

    yield SimpleNamespace(provider=provider, exporter=exporter, plugin=plugin, start=start, spans=spans)
    for each in plugins:
        each.close().blocking_await()


def buyer():
    return support(ScriptedLlm.call("checkout", {"item": "nut"}), "Bought.", tools=[stock.checkout])


@pytest.mark.skipif(not find_spec("google.adk"), reason="Needs the adk extra.")
@pytest.mark.slow
def test_the_spans_are_adk_pythons_but_for_how_an_error_is_shown(otel):
    command = [sys.executable, "-m", "tests.support.adk_auto_tracing"]
    theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    converse(otel.plugin(max_repr_len=60, max_recorded_yields=2), agent=buyer())
    ours = otel.spans()
    assert theirs[1][2].pop("adk.fn.exc_repr") == "LookupError('none left')"
    assert ours[1][2].pop("adk.fn.exc_repr") == "'LookupError: none left'"
    assert (ours, len(ours)) == (theirs, 13)


def test_function_spans_nest_under_the_tools_span(otel):
    converse(otel.plugin(), OpenTelemetryPlugin(tracer_provider=otel.provider), agent=buyer())
    pairs = [(name, parent) for name, parent, _ in otel.spans()]
    assert {("reserve", "execute_tool checkout"), ("price", "reserve"), ("price", "arrivals")} <= set(pairs)


def test_the_runners_redaction_applies(otel):
    converse(otel.plugin(), RedactionPlugin("bolt"), agent=buyer())
    assert "[REDACTED]" in str(otel.spans()) and "bolt" not in str(otel.spans())


def test_values_are_masked_and_capped(otel):
    otel.start(max_repr_len=30)
    stock.price("x" * 40, "hunter2", login={"password": "hunter2"}, big=10**5000)
    with pytest.raises(LookupError):
        stock.fail("token=hunter2")
    assert otel.spans()[0][2] == {
        "adk.fn.arg.item": "'" + "x" * 29 + "...[12 more chars]",
        "adk.fn.arg.login": "{'password': '[REDACTED]'}",
        "adk.fn.arg.big": "<int>",
        "adk.fn.return": "50",
    }
    failed = otel.exporter.get_finished_spans()[1]
    assert not failed.status.is_ok
    assert "hunter2" not in failed.to_json()


def test_a_function_imported_by_name_is_traced_and_other_packages_are_not(otel):
    otel.start()
    front.quote("nut")
    assert [span[:2] for span in otel.spans()] == [["price", "quote"], ["quote", None]]


def test_a_name_is_a_whole_package_name(otel):
    otel.start([SHOP + ".sto"])
    stock.price("nut")
    assert otel.spans() == []


def test_with_no_names_it_traces_the_modules_of_the_tools(otel):
    outer = LlmAgent(name="outer", model=ScriptedLlm([ScriptedLlm.call("support", {"request": "go"}), "ok"]))
    outer.tools.append(AgentTool(buyer()))
    converse(otel.plugin(()), agent=outer)
    assert len(otel.spans()) == 13


def test_a_module_imported_later_is_traced_from_the_next_run(otel, tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("def hello(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    plugin = otel.start(["late"])
    late = importlib.import_module("late")
    plugin.before_run_callback(make_invocation())
    late.hello()
    assert [span[0] for span in otel.spans()] == ["hello"]


def test_functions_keep_their_kind_and_signature(otel):
    def shapes():
        checks = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        functions = (stock.price, stock.reserve, stock.count, stock.arrivals)
        return [[check(each) for check in (*checks, inspect.signature)] for each in functions]

    before = shapes()
    otel.start()
    assert shapes() == before


def test_a_generator_takes_send_and_throw_and_its_span_is_not_the_readers(otel):
    otel.start()
    echo = stock.echo()
    assert [next(echo), echo.send("hi"), echo.throw(KeyError())] == ["ready", "hi", "caught"]
    assert trace.get_current_span() is trace.INVALID_SPAN
    with pytest.raises(StopIteration, match="bye"):
        next(echo)


async def test_so_does_an_async_generator_and_closing_it_is_no_error(otel):
    otel.start()
    echo = stock.async_echo()
    assert [await anext(echo), await echo.asend("hi"), await echo.athrow(KeyError())] == [
        "ready",
        "hi",
        "caught",
    ]
    assert trace.get_current_span() is trace.INVALID_SPAN
    await echo.aclose()
    summary = "<generator: 3 items yielded; first 3: ['ready', 'hi', 'caught']>"
    assert otel.spans() == [["async_echo", None, {"adk.fn.return": summary}]]


def test_close_puts_everything_back_and_silences_kept_wrappers(otel):
    before = [dict(vars(owner)) for owner in (stock, front, stock.Cart)]
    plugin, kept = otel.start(), stock.price
    assert kept is not before[0]["price"]
    plugin.close().blocking_await()
    plugin.before_run_callback(make_invocation())
    assert [dict(vars(owner)) for owner in (stock, front, stock.Cart)] == before
    assert (kept("nut"), otel.spans()) == (13, [])


def test_two_plugins_make_one_span_and_the_second_takes_over(otel):
    first, second, invocation = otel.start(), otel.plugin(name="second"), make_invocation()
    second.before_run_callback(invocation)
    stock.price("nut")
    first.close().blocking_await()
    second.before_run_callback(invocation)
    stock.price("nut")
    assert len(otel.spans()) == 2


def test_it_starts_with_the_first_run_that_is_let_through(otel):
    gate, original = marbles.plugin("gate", before_run=["a|", "|"]), stock.price
    refused = marbles.run(plugins=[gate, otel.plugin()], model="b|")
    refused.expect("""
        gate.before_run               ^a
        AutoTracingPlugin.before_run    x
    """)
    assert stock.price is original
    marbles.run(refused.runner).expect("""
        gate.before_run               ^|
        AutoTracingPlugin.before_run    ^|
        model                             ^b|
    """)
    assert stock.price is not original


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_scope_prefixes": "shop"}, "is a list"),
        ({"extra_scope_prefixes": [""]}, "as you import them"),
        ({"extra_scope_prefixes": ["shop/orders.py"]}, "as you import them"),
        ({"extra_scope_prefixes": ["rxadk.rx"]}, "OpenTelemetryPlugin"),
        ({"tracer": TracerProvider(shutdown_on_exit=False)}, "get_tracer"),
        ({"max_repr_len": 0}, "max_repr_len"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        AutoTracingPlugin(**options)
