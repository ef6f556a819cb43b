"""`rxadk check`, `rxadk replay` and `check_plugin` with google-adk's apps, folders and plugins."""

import asyncio
import re
from pathlib import Path

import pytest
from google.adk.plugins import BasePlugin

from rxadk.testing import check_plugin

OURS_ALONE = re.compile(
    r"wrap_\w+|Maybe|Completable|before_persist|on_run_end|screen_text|callback_context_data|is_guard|answers_in"
)

AGENT = """
from google.adk.agents import LlmAgent
root_agent = LlmAgent(name="desk", model="gemini-3.5-flash", before_model_callback=lambda **_: None)
"""
APP = """
from google.adk.apps import App
from google.adk.plugins import BasePlugin, LoggingPlugin

class Cache(BasePlugin):
    answers_in = ("before_model",)
    async def before_model_callback(self, *, callback_context, llm_request): ...

class Redactor(BasePlugin):
    is_guard = True
    async def before_model_callback(self, *, callback_context, llm_request): ...
    async def on_event_callback(self, *, invocation_context, event): ...

app = App(name="shop", root_agent=root_agent, plugins=[LoggingPlugin(), Cache("cache"), Redactor("redactor")])
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"shop/__init__.py": "from . import agent", "shop/agent.py": AGENT}, "desk"),
        ({"shop/agent.py": "from .desk import root_agent", "shop/desk.py": AGENT}, "desk"),
        ({"shop/__init__.py": "from .agent import root_agent" + APP, "shop/agent.py": AGENT}, "shop"),
        (
            {
                ".env": "DESK=front",
                "shop/agent.py": "import os" + AGENT.replace('"desk"', 'os.environ["DESK"]'),
            },
            "front",
        ),
        pytest.param(
            {"shop/root_agent.yaml": "name: desk\nmodel: gemini-3.5-flash\ninstruction: Help.\n"},
            "shop",
            marks=[pytest.mark.slow, pytest.mark.filterwarnings("ignore")],
        ),
    ],
)
def test_a_folder_is_found_as_adk_web_finds_it(rxadk, files, name):
    write(files)
    assert rxadk("check", "shop", "--order-only").out.startswith(f"App {name!r} has")


def test_a_folder_of_agents_names_them_and_rxadk_run_sends_an_adk_app_to_adk(rxadk):
    write({"agents/shop/agent.py": AGENT})
    assert "Name one of the folders in it: shop." in rxadk("check", "agents").err
    assert "is a google-adk app, so run it with adk" in rxadk("run", "agents/shop").err


def test_the_order_of_an_adk_app_is_judged_in_adks_words(rxadk):
    write({"shop.py": AGENT + APP})
    status, out, _ = rxadk("check", "shop.py", "--order-only")
    assert (status, re.findall(r"\[([\w-]+)\] '(\w+)'", out)[:2]) == (
        1,
        [("ahead-of-guard", "cache"), ("hides-callback", "cache")],
    )
    assert "late-redaction" not in out
    assert OURS_ALONE.findall(out) == []


class Tenant(BasePlugin):
    """It keeps a run's user on itself, where the next run overwrites it."""

    def __init__(self):
        super().__init__("tenant")

    async def before_run_callback(self, *, invocation_context):
        self.user = invocation_context.user_id

    async def before_model_callback(self, *, callback_context, llm_request):
        await asyncio.sleep(0)
        llm_request.append_instructions([f"The user is {self.user}."])


class SoundTenant(BasePlugin):
    async def before_model_callback(self, *, callback_context, llm_request):
        llm_request.append_instructions([f"The user is {callback_context.user_id}."])

    async def close(self):
        self.is_closed = True


@pytest.mark.slow
def test_check_plugin_finds_a_fault_on_adks_runner_and_gives_a_fix_that_adk_has():
    with pytest.raises(AssertionError, match="Cross-talk") as failure:
        check_plugin(Tenant, schedules=0)
    assert OURS_ALONE.findall(str(failure.value)) == []


@pytest.mark.slow
def test_rxadk_check_runs_an_adk_apps_own_plugins_and_passes_a_sound_one(rxadk):
    plugins = "[LoggingPlugin(), SoundTenant('tenant')]"
    app = re.sub(r"plugins=.*\]", f"plugins={plugins}", APP)
    write({"shop.py": f"from tests.interop.test_commands import SoundTenant{AGENT}{app}"})
    status, out, _ = rxadk("check", "shop.py", "--strict")
    assert status == 0, out
    assert "'logging_plugin': It is one of ADK's own, and was not run." in out
    assert "'tenant':" not in out
