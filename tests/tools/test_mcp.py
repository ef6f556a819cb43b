"""McpToolset against a real server, over both transports."""

import asyncio
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from urllib.parse import urlsplit
from zlib import crc32

import pytest
from google.genai.types import Part
from mcp import Client, MCPError, types
from mcp.server.lowlevel import Server

from rxadk import BasePlugin, InMemoryRunner, LlmAgent
from rxadk.testing import ScriptedLlm
from rxadk.tools import McpToolset
from tests.support import mcp_server

# -P keeps the server's folder off its path, where a helper could shadow a package.
COMMAND = [sys.executable, "-P", mcp_server.__file__]
SILENT = [
    sys.executable,
    "-c",
    "import os, sys; open(sys.argv[1], 'w').write(str(os.getpid())); sys.stdin.read()",
]


@contextmanager
def http_server(port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
    try:
        yield port
    finally:
        process.kill()
        process.wait()


@contextmanager
def opened(*args, **options):
    toolset = McpToolset(*args, **options)
    try:
        yield toolset
    finally:
        toolset.close().blocking_await()


@pytest.fixture(scope="module")
def url():
    with http_server() as port:
        with opened(url := f"http://127.0.0.1:{port}/mcp") as toolset:
            toolset.get_tools().blocking_get()  # Waits until it is up.
        yield url


@pytest.fixture(scope="module", params=[pytest.param("stdio", marks=pytest.mark.slow), "http"])
def toolset(request):
    with opened(COMMAND if request.param == "stdio" else request.getfixturevalue("url")) as toolset:
        yield toolset


def call(toolset, name, **args):
    named = toolset.get_tools().map(lambda tools: next(tool for tool in tools if tool.name == name))
    return named.flat_map(lambda tool: tool.run_async(args, None))


def runner_for(toolset, *turns, plugins=()):
    agent = LlmAgent("agent", model=ScriptedLlm(turns), tools=[toolset])
    return InMemoryRunner(agent, plugins=plugins, auto_create_session=True)


def ask(runner):
    return runner.run_async(user_id="u", session_id="s", new_message="hi").to_list()


async def until(toolset, count, value):
    async with asyncio.timeout(20):
        while (await call(toolset, "waits"))[count] != value:
            await asyncio.sleep(0.01)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_every_page_of_tools_is_listed(toolset):
    tools = await toolset.get_tools()
    assert [tool.raw_mcp_tool.name for tool in tools] == mcp_server.NAMES
    assert tools[0].declaration().description == "Do add."
    assert tools[0].declaration().parameters_json_schema["properties"]["a"] == {"type": "integer"}


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("add", {"sum": 5}),
        ("say", {"result": "one\ntwo"}),
        ("fail", {"error": "no such order"}),
        ("files_read", {"result": "inside"}),
        ("picture", [Part(text="a chart"), Part.from_bytes(data=mcp_server.PNG, mime_type="image/png")]),
    ],
)
async def test_results(toolset, name, result):
    assert await call(toolset, name, a=2, b=3) == result


async def test_hooks_see_and_edit_a_call_like_any_other(toolset):
    class Doubling(BasePlugin):
        def before_tool_callback(self, tool, tool_args, tool_context):
            tool_args["a"] *= 2

        def after_tool_callback(self, tool, tool_args, tool_context, result):
            return result | {"by": tool.name}

    turns = ScriptedLlm.call("add", {"a": 2, "b": 3}), "done"
    events = await ask(runner_for(toolset, *turns, plugins=[Doubling("doubling")]))
    assert events[1].get_function_responses()[0].response == {"sum": 7, "by": "add"}


async def test_cancelling_a_run_cancels_the_call_on_the_server_and_keeps_the_connection(toolset):
    count, pid = (await call(toolset, "waits"))["started"] + 1, (await call(toolset, "whoami"))["pid"]
    run = asyncio.ensure_future(ask(runner_for(toolset, ScriptedLlm.call("hang"))))
    await until(toolset, "started", count)
    run.cancel()
    await until(toolset, "cancelled", count)
    assert (await call(toolset, "whoami"))["pid"] == pid


def test_one_connection_serves_many_threads_and_loops(toolset):
    async def on_a_loop():
        return await call(toolset, "whoami")

    def pid(index):
        return (asyncio.run(on_a_loop()) if index % 2 else call(toolset, "whoami").blocking_get())["pid"]

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(pid, range(12)))) == 1


async def test_filter_prefix_and_headers(url):
    options = {"headers": {"x-key": "k1"}, "tool_name_prefix": "shop", "tool_filter": ["shop_whoami"]}
    async with runner_for(McpToolset(url, **options), ScriptedLlm.call("shop_whoami"), "done") as runner:
        events = await ask(runner)
    assert list(runner.agent.model.requests[0].tools_dict) == ["shop_whoami"]
    assert events[1].get_function_responses()[0].response["key"] == "k1"


async def test_a_slow_answer_times_out_and_is_cancelled_on_the_server(url):
    async with runner_for(McpToolset(url, timeout=1.5), ScriptedLlm.call("hang")) as runner:
        with pytest.raises(TimeoutError, match=r"within 1\.5 s"):
            await ask(runner)
        (toolset,) = runner.agent.tools
        await until(toolset, "cancelled", (await call(toolset, "waits"))["started"])


def test_an_endless_list_is_refused(url, monkeypatch):
    monkeypatch.setattr("rxadk.tools._mcp_server.MAX_PAGES", 2)
    with opened(url) as toolset, pytest.raises(ValueError, match="more than 2 pages"):
        toolset.get_tools().blocking_get()


@pytest.mark.slow
async def test_a_stdio_server_that_dies_is_a_tool_error_and_close_leaves_no_process():
    class Recovering(BasePlugin):
        def on_tool_error_callback(self, tool, tool_args, tool_context, error):
            return {"error": type(error).__name__}

    turns = [*map(ScriptedLlm.call, ["whoami", "die", "whoami"]), "done"]
    async with runner_for(McpToolset(COMMAND), *turns, plugins=[Recovering("recovering")]) as runner:
        events = await ask(runner)
        first, death, second = (each.response for event in events for each in event.get_function_responses())
        assert death == {"error": "ConnectionError"}
        assert first["pid"] != second["pid"] and is_running(second["pid"])
    assert not is_running(first["pid"]) and not is_running(second["pid"])


@pytest.mark.slow
def test_an_http_server_that_dies_is_reached_again_once_it_is_back():
    with http_server() as port, opened(f"http://127.0.0.1:{port}/mcp") as toolset:
        with pytest.raises(ConnectionError, match="was lost"):
            call(toolset, "die").blocking_get()
        with http_server(port):
            assert call(toolset, "add", a=1, b=1).blocking_get() == {"sum": 2}


def test_a_server_that_never_answers_is_given_up_and_stopped(tmp_path):
    silent = opened([*SILENT, tmp_path / "pid"], timeout=1)
    with silent as toolset, pytest.raises(ConnectionError, match="within 1 s"):
        toolset.get_tools().blocking_get()
    assert not is_running(int((tmp_path / "pid").read_text()))


async def test_close_while_connecting_fails_the_caller_and_leaves_no_process(tmp_path):
    toolset, pid = McpToolset([*SILENT, tmp_path / "pid"]), tmp_path / "pid"
    quitter, waiter = (asyncio.ensure_future(toolset.get_tools()) for _ in range(2))
    while not (pid.exists() and pid.read_text()):
        await asyncio.sleep(0.01)
    quitter.cancel()
    await toolset.close()
    with pytest.raises(ConnectionError, match="closed first"):
        await waiter
    assert not is_running(int(pid.read_text()))


def test_a_missing_command_is_named(tmp_path):
    with (
        opened([tmp_path / "absent"]) as toolset,
        pytest.raises(ConnectionError, match=r"absent.*No such file"),
    ):
        toolset.get_tools().blocking_get()


def test_a_wrong_url_is_named_without_its_secrets(url):
    wrong = url.replace("//", "//me:hunter2@") + "x?key=hunter2"
    with opened(wrong) as toolset, pytest.raises(ConnectionError, match="/mcpx") as failure:
        toolset.get_tools().blocking_get()
    assert "hunter2" not in str(failure.value) + repr(toolset)


@pytest.mark.parametrize(
    ("address", "options", "advice"),
    [
        ("python server.py", {}, "a command as a list"),
        ([], {}, "a command as a list"),
        (["server"], {"headers": {"a": "b"}}, "headers are for a URL"),
        (["server"], {"timeout": 0}, "above 0"),
    ],
)
def test_bad_options_are_refused_when_it_is_built(address, options, advice):
    with pytest.raises(ValueError, match=advice):
        McpToolset(address, **options)


async def test_progress_reaches_the_caller_before_the_result_and_is_not_stored(toolset):
    runner = runner_for(toolset, ScriptedLlm.call("count"), "done")
    events = await ask(runner)
    assert [(event.progress.tool_name, event.progress.value) for event in events[1:4]] == [
        ("count", {"progress": step, "total": 3, "message": f"step {step}"}) for step in (1, 2, 3)
    ]
    session = await runner.session_service.get_session(app_name=runner.app_name, user_id="u", session_id="s")
    assert (len(events), len(session.events)) == (6, 4)


async def test_a_result_may_pass_a_mebibyte(toolset):
    assert len((await call(toolset, "large"))["result"]) == 2_000_000


@pytest.mark.slow
async def test_more_than_a_hundred_calls_are_in_flight_at_once(url):
    with opened(url) as toolset:
        tools = {tool.name: tool for tool in await toolset.get_tools()}
        count = (await call(toolset, "waits"))["started"] + 105
        calls = [tools["hang"].run_async({}, None).subscribe() for _ in range(105)]
        await until(toolset, "started", count)
        for each in calls:
            each.dispose()
        await until(toolset, "cancelled", count)


def listing(pages, answer=None):
    """A toolset on a server in this process. `pages` is from each cursor to its names and the next cursor."""

    async def list_tools(context, params):
        if (cursor := params and params.cursor) not in pages:
            raise MCPError(types.INVALID_PARAMS, "Invalid cursor")
        names, following = pages[cursor]
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=following)

    async def call_tool(context, params):
        if isinstance(answer, Exception):
            raise answer
        return answer

    toolset = McpToolset(["unused"])
    toolset._server._client = lambda: Client(Server("test", on_list_tools=list_tools, on_call_tool=call_tool))
    return toolset


async def heard(answer):
    toolset = listing({None: (["f"], None)}, answer)
    try:
        return await call(toolset, "f")
    finally:
        await toolset.close()


@pytest.mark.parametrize(
    ("texts", "data", "is_error", "result"),
    [
        (["It ends in May."], {"bytes": 22}, False, {"bytes": 22, "text": "It ends in May."}),
        (["more"], {"text": "a"}, False, {"result": {"text": "a"}, "text": "more"}),
        (['{\n "b": 2, "a": 1}', "Stale."], {"a": 1, "b": 2}, False, {"a": 1, "b": 2, "text": "Stale."}),
        (["7"], {"result": "7"}, False, {"result": "7"}),
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}, False, {"result": ["a", {"b": 1}]}),
        (["Busy."], {"retry_in": 5}, True, {"error": "Busy.", "details": {"retry_in": 5}}),
        ([], {"retry_in": 5}, True, {"error": {"retry_in": 5}}),
    ],
)
async def test_text_and_structured_content_are_both_kept_and_neither_twice(texts, data, is_error, result):
    content = list(map(mcp_server.text, texts))
    answer = types.CallToolResult(content=content, structured_content=data, is_error=is_error)
    assert await heard(answer) == result


async def test_structured_content_is_kept_beside_a_picture():
    picture = types.ImageContent(type="image", data="eA==", mime_type="image/png")
    parts = await heard(types.CallToolResult(content=[picture], structured_content={"width": 1}))
    assert parts == [Part.from_bytes(data=b"x", mime_type="image/png"), Part(text='{"width": 1}')]


async def test_refused_arguments_go_back_to_the_model_and_other_refusals_raise():
    refusal = MCPError(types.INVALID_PARAMS, "Invalid arguments", {"missing": ["order"]})
    assert await heard(refusal) == {"error": "Invalid arguments", "details": {"missing": ["order"]}}
    with pytest.raises(MCPError, match="Broken"):
        await heard(MCPError(types.INTERNAL_ERROR, "Broken"))


@pytest.mark.parametrize(
    "pages",
    [
        {None: (["a"], ""), "": (["b"], None)},
        {None: (["a"], "2"), "2": (["b"], ""), "": (["a"], "2")},
        {None: (["a", "b"], "")},
    ],
    ids=["a cursor", "the end, and it starts again", "the end, and it is refused"],
)
async def test_an_empty_cursor(pages):
    toolset = listing(pages)
    assert [tool.name for tool in await toolset.get_tools()] == ["a", "b"]
    await toolset.close()


@pytest.mark.parametrize(
    ("tool_filter", "offered"),
    [
        (None, {"user_get": "user_get", f"user_get_{crc32(b'user.get'):08x}": "user.get"}),
        (["user_get"], {"user_get": "user_get"}),
        (lambda tool, context: "." in tool.raw_mcp_tool.name, {"user_get": "user.get"}),
    ],
)
async def test_two_names_that_become_one_are_kept_apart(tool_filter, offered):
    toolset = listing({None: (["user.get", "user_get"], None)})
    toolset.tool_filter = tool_filter
    async with runner_for(toolset, "done") as runner:
        await ask(runner)
    tools = runner.agent.model.requests[0].tools_dict
    assert {name: tool.raw_mcp_tool.name for name, tool in tools.items()} == offered


@asynccontextmanager
async def cutting(url, word):
    """A proxy in front of `url` that drops each connection on which `word` is sent."""

    async def relay(reader, writer):
        with closing(writer), suppress(OSError):
            while (data := await reader.read(65536)) and word not in data:
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        toolset = McpToolset(f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/mcp")
        try:
            yield toolset
        finally:
            await toolset.close()


@pytest.mark.parametrize(
    ("name", "error"), [("say", ConnectionError), ("large", MCPError)], ids=["cut", "too large"]
)
async def test_one_calls_failure_spares_another_in_flight(url, monkeypatch, name, error):
    monkeypatch.setattr("rxadk.tools._mcp_server.MAX_EVENT_BYTES", 100_000)
    async with cutting(url, b'"please cut"') as toolset:
        count = (await call(toolset, "waits"))["started"] + 1
        other = asyncio.ensure_future(call(toolset, "hang"))
        await until(toolset, "started", count)
        with pytest.raises(error):
            await call(toolset, name, note="please cut" if name == "say" else "")
        assert (await call(toolset, "waits"))["cancelled"] == count - 1
        assert not other.done()
        other.cancel()
        await until(toolset, "cancelled", count)
