"""ADK Java's own GlobalInstructionPlugin and ContextFilterPlugin beside ours, on the real jar."""

from rxadk.parity import JavaPlugin, Scenario, compare
from rxadk.plugins import ContextFilterPlugin, GlobalInstructionPlugin
from tests.support.parity import needs_java

pytestmark = needs_java

ONE, TWO = {"calls": ["lookup"]}, {"calls": ["lookup", "lookup"]}
CONVERSATIONS = [
    Scenario.model_validate(
        {"name": name, "messages": list("vwxyz"), "state": {"tier": "gold"}, "agent": agent}
    )
    for name, agent in {
        "chat": {"name": "a", "instruction": "Be brief.", "turns": list("abcde")},
        "tools": {"name": "a", "tools": ["lookup"], "turns": ["a", ONE, TWO, ONE, "b", "c", ONE, "d", "e"]},
        "agents": {
            "name": "team",
            "kind": "sequential",
            "sub_agents": [
                {"name": "a", "turns": list("abcde")},
                {"name": "b", "tools": ["lookup"], "turns": [ONE, *"fg", TWO, *"hij"]},
            ],
        },
    }.items()
]
FILTER = """
import com.google.adk.plugins.ContextFilterPlugin;

public class Filter {
  public static ContextFilterPlugin keeping(int count) {
    return ContextFilterPlugin.builder().numInvocationsToKeep(count).build();
  }
}
"""


def differences(java, python):
    results = list(compare(CONVERSATIONS, java, python))
    assert [each.cut_short_by for each in results] == [None] * len(CONVERSATIONS)
    return {each.scenario.name: each.difference for each in results if each.difference}


def test_global_instruction():
    java = JavaPlugin("com.google.adk.plugins.GlobalInstructionPlugin", ["Serve {tier}."])
    assert differences(java, lambda: GlobalInstructionPlugin("Serve {tier}.")) == {}


def test_context_filter_by_model_turn(tmp_path):
    (source := tmp_path / "Filter.java").write_text(FILTER)
    java = JavaPlugin(f"{source}::keeping", [2])
    assert differences(java, lambda: ContextFilterPlugin(2, unit="model_turn")) == {}
