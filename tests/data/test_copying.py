import copy
import pickle

import pytest
from google.genai import types

from rxadk import Event, LlmRequest
from rxadk.data._copying import CopyOnRead, clone, clone_to_keep


def message():
    return types.Content(
        role="model", parts=[types.Part.from_function_call(name="f", args={"deep": [{"x": 1}]})]
    )


def spoil(content):
    content.parts[0].function_call.args["deep"][0]["x"] = "spoilt"


def test_a_clone_equals_a_deep_copy_and_shares_nothing():
    original = Event(author="a", content=message(), long_running_tool_ids={"1"})
    copied = clone(original)
    assert copied == copy.deepcopy(original)
    assert copied.model_dump(exclude_unset=True) == original.model_dump(exclude_unset=True)
    spoil(copied.content)
    copied.long_running_tool_ids.clear()
    assert (original.content, original.long_running_tool_ids) == (message(), {"1"})


def extended(items):
    plain = []
    plain += items
    plain[:0] = items
    return plain


@pytest.mark.parametrize(
    "read",
    [
        lambda items: [items[0], items[-1]],
        lambda items: items[::-1],
        lambda items: [*items],
        lambda items: [items.pop()],
        lambda items: items + [],  # noqa: RUF005
        lambda items: [] + items,  # noqa: RUF005
        lambda items: items * 2,
        lambda items: items.copy(),
        lambda items: sorted(items, key=id),
        lambda items: LlmRequest(contents=items).contents,
        lambda items: pickle.loads(pickle.dumps(items)),
        *(tuple, reversed, copy.copy, copy.deepcopy, clone, extended),
    ],
)
def test_no_way_of_reading_reaches_a_shared_item(read):
    shared = [message(), message()]
    taken = list(read(CopyOnRead(shared)))
    for content in taken:
        spoil(content)
    assert taken
    assert shared == [message(), message()]


def test_edits_and_additions_stay_in_the_list_and_its_clones():
    items, mine = CopyOnRead([message()]), message()
    spoil(items[0])
    items.append(mine)
    assert items[1] is mine
    assert clone(items) == items != [message(), message()]


@pytest.mark.parametrize(
    "shape", ["one", types.Part(text="one"), ["one"], types.Content(parts=[types.Part(text="one")])]
)
def test_instructions_are_appended_to_every_shape(shape):
    request = LlmRequest(config=types.GenerateContentConfig(system_instruction=shape))
    request.append_instructions(["two", "three"])
    assert request.instruction_text == "one\n\ntwo\n\nthree"


def test_a_copy_of_a_kept_clone_has_its_own_field_names():
    one, other = clone_to_keep(message()), clone_to_keep(message())
    clone(one).parts[0].text = "set"
    assert (one, other.parts[0].model_fields_set) == (message(), {"function_call"})
