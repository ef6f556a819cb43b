"""Damage, chunks and the tool list, on google-adk's runner."""

import pytest

from tests.interop.test_replay import CALL, BasePlugin, Shop, record
from tests.testing.replay.test_damage import replayed, runs_in


class Voice(BasePlugin):
    def __init__(self, word):
        super().__init__("voice")
        self.word = word

    async def after_model_callback(self, *, callback_context, llm_response):
        if llm_response.partial:
            llm_response.content.parts[0].text = llm_response.content.parts[0].text.replace("ne", self.word)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    app = Shop([CALL, *[["Do", "ne."]] * 4]).app(Voice("NE"))
    return record(tmp_path_factory.mktemp("adk"), app, *"1234", stream=True)


@pytest.mark.parametrize(
    ("build", "blamed"),
    [
        (lambda shop: shop.app(Voice("NE")), []),
        (lambda shop: shop.app(Voice("Ne")), [("chunks.text", "voice")]),
        (lambda shop: shop.app(), [("chunks.text", "voice")]),
        (lambda shop: shop.app(Voice("NE"), tools=[]), [("request.config.tools", None)]),
        (
            lambda shop: shop.app(Voice("NE"), instruction="No."),
            [("request.config.system_instruction", None)],
        ),
    ],
)
def test_a_run_whose_earlier_runs_are_lost_shows_a_change_and_its_cause(file, build, blamed):
    result = replayed(file, runs_in(file)[3:], build(Shop()))
    assert [(each.path, each.plugin) for each in result.differences] == blamed
