"""Which lines of a port count as reached."""

import importlib

from rxadk.parity import Scenario
from rxadk.parity._pair import play_port
from rxadk.parity._port.port import Port
from rxadk.parity._port.settings import Settings

PORT = """from rxadk import BasePlugin
class Brief(BasePlugin):
    def before_run_callback(self, run): return None
    def on_tool_error_callback(self, tool, args, context, error): return {}
    def before_model_callback(self, context, request):
        if context.user_id == "ann":
            request.model = "large"
"""


def test_a_line_is_whole_once_it_has_run_and_taken_each_branch(tmp_path, monkeypatch):
    (tmp_path / "brief_port.py").write_text(PORT)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("brief_port")
    port = Port(lambda: module.Brief("brief"), Settings(0, ("before_run", "before_model")))
    with port.running(measured=True):
        play_port(Scenario.model_validate({"name": "x", "agent": {"name": "a"}}), port)
        lines = port.meter.lines(port.take_reach().arcs)
    assert [line[1:] for line in lines] == [
        (3, True, True),
        (4, False, False),
        (6, True, False),
        (7, False, False),
    ]
