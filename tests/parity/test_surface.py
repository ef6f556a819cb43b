"""Every public method of the jar's plugin and context classes has a name here, or a reason why not."""

import json
import re
from pathlib import Path

import rxadk
from rxadk import BasePlugin, Context, InvocationContext, LlmAgent, PluginManager, ReadonlyContext, Session
from tests.support.parity import SURFACE, methods_from_the_jar, needs_java

METHODS = json.loads(SURFACE.read_text())
RENAMED = {"getPlugins": "plugins", "setActions": "actions", "setEndInvocation": "end_invocation"}
ABSENT = {
    *("runOnUserMessageCallback", "runBeforeRunCallback", "runOnRunErrorCallback"),
    *("builder", "toBuilder", "newInvocationContextId", "incrementLlmCallsCount"),
    *(
        "activeStreamingTools",
        "liveRequestQueue",
        "eventsCompactionConfig",
        "contextCacheConfig",
        "isResumable",
    ),
    *("equals", "hashCode", "toString"),
}


def instances():
    session = Session(id="s", app_name="app", user_id="u")
    run = InvocationContext(session=session, agent=LlmAgent("a"))
    return {
        "Plugin": BasePlugin("p"),
        "BasePlugin": BasePlugin("p"),
        "PluginManager": PluginManager(),
        "ReadonlyContext": ReadonlyContext(run),
        "CallbackContext": Context(run),
        "ToolContext": Context(run),
        "InvocationContext": run,
    }


def our_name(method):
    return RENAMED.get(method) or re.sub("[A-Z]", r"_\g<0>", method).lower()


def test_exactly_the_methods_with_a_reason_are_absent():
    ours = instances()
    assert all(isinstance(ours[name], getattr(rxadk, name)) for name in METHODS)
    absent = {m for name, methods in METHODS.items() for m in methods if not hasattr(ours[name], our_name(m))}
    assert absent == ABSENT


def test_the_porting_guide_names_each_renamed_or_absent_method():
    guide = (Path(__file__).parents[2] / "docs" / "porting.md").read_text("utf-8")
    assert [method for method in (*RENAMED, *ABSENT) if f"`{method}" not in guide] == []


@needs_java
def test_the_recorded_methods_are_the_jars():
    assert methods_from_the_jar() == METHODS
