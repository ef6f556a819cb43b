"""The README's `shop.py`, through `rxadk run` and the real clients, against the strict stand-ins."""

import re
import time
from pathlib import Path

import pytest

from rxadk.models.internal import DEFAULT_MODEL
from tests.support.gemini_server import Status, call, over_quota, text
from tests.support.openai_server import DONE, OpenAIServer, delta, tool_call

README = Path(__file__).parents[2] / "README.md"
SHOP = re.search(r'```python title="shop.py"\n(.*?)```', README.read_text(encoding="utf-8"), re.DOTALL)[1]
SHIPPED = {"name": "find_order", "response": {"number": 7, "status": "shipped"}}
SWITCHING = SHOP.replace(f'"{DEFAULT_MODEL}"', '"openai/deepseek-chat"') + (
    "from rxadk.plugins import FallbackPlugin, RetryPlugin\n"
    f"rescue = [RetryPlugin(1, delay=0.01), FallbackPlugin({DEFAULT_MODEL!r})]\n"
    'app = App(name="shop", root_agent=agent, plugins=[*app.plugins, *rescue])\n'
)


@pytest.fixture
def google(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


def test_it_answers_through_a_tool_call(rxadk, google):
    Path("shop.py").write_text(SHOP, encoding="utf-8")
    google.script([call("find_order", {"number": 7}, signature=b"own"), text("It has shipped.")])
    assert rxadk("run", "shop.py", "Where is order 7?")[:2] == (0, "It has shipped.\n")
    assert f"/v1beta/models/{DEFAULT_MODEL}:" in google.requests[0].path
    assert google.bodies[1]["contents"][-1]["parts"] == [{"functionResponse": SHIPPED}]


def test_a_copy_lives_through_a_tool_call_an_outage_and_a_quota_error(rxadk, google, monkeypatch):
    pytest.importorskip("openai")
    times = []

    def timed(answer):
        return lambda body: times.append(time.monotonic()) or answer

    finding = delta(reasoning_content="hm", tool_calls=[tool_call("find_order", '{"number": 7}', id="c1")])
    first_turn = [[finding, delta(finish="tool_calls"), DONE], Status(503), Status(503)]
    Path("shop.py").write_text(SWITCHING, encoding="utf-8")
    with OpenAIServer(
        [*first_turn, Status(503), [delta("Both are on their way.", finish="stop"), DONE]]
    ) as local:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{local.url}/v1")
        google.script(
            [timed(over_quota("0.3s")), timed(call("find_order", {"number": 8})), text("Both shipped.")]
        )
        status, out, _ = rxadk("run", "shop.py", stdin="Where are orders 7 and 8?\nThanks.\n")
    assert (status, out, local.refused, google.refused) == (
        0,
        "Both shipped.\nBoth are on their way.\n",
        [],
        [],
    )
    assert google.bodies[1]["contents"][2]["parts"] == [{"functionResponse": SHIPPED | {"id": "c1"}}]
    assert times[1] - times[0] >= 0.3
