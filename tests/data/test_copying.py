import copy
import pickle
from typing import Any

import pydantic
import pytest
from google.genai import types

from rxadk import Event, InMemorySessionService, LlmRequest
from rxadk.data.internal import CopyOnRead, Shared, clone, clone_to_keep, peek, replace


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


class Holder(pydantic.BaseModel):
    items: list[types.Content]


@pydantic.validate_call(config={"strict": True})
def validated(items: list[types.Content]):
    return items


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
        lambda items: Holder(items=items).items,
        lambda items: [copy.copy(each) for each in Holder(items=items).items],
        lambda items: [each.model_copy(deep=True) for each in Holder(items=items).items],
        lambda items: [replace(each) for each in Holder(items=items).items],
        lambda items: clone(Holder(items=items)).items,
        lambda items: copy.deepcopy(Holder(items=items)).items,
        lambda items: pickle.loads(pickle.dumps(Holder(items=items))).items,
        list.copy,
        validated,
        *(tuple, reversed, copy.copy, copy.deepcopy, clone, extended),
    ],
)
@pytest.mark.parametrize("length", [2, 20])
def test_no_way_of_reading_reaches_a_shared_item(read, length):
    shared = Shared(message() for _ in range(length))
    other = CopyOnRead.of(shared, length)
    taken = list(read(CopyOnRead.of(shared, length)))
    for content in taken:
        spoil(content)
    assert taken
    clean = [message()] * length
    assert shared == list.copy(other) == list(other) == list(CopyOnRead.of(shared, length)) == clean


@pytest.mark.parametrize(
    "read",
    [iter, reversed, lambda items: items[:], lambda items: items + [], lambda items: [] + items],  # noqa: RUF005
)
def test_an_edit_to_an_item_of_a_long_list_shows_in_that_list(read):
    items = CopyOnRead.of(Shared(message() for _ in range(20)), 20)
    for content in read(items):
        spoil(content)
    assert message() not in items


@pytest.mark.filterwarnings("error")
def test_pydantic_sees_the_items_as_they_are():
    plain = Holder(items=[message()])
    for shape in (list[types.Content], list[types.Content | str], list, Any):
        adapter = pydantic.TypeAdapter(shape)
        assert adapter.dump_json(CopyOnRead([message()])) == adapter.dump_json(plain.items)
    assert Holder(items=CopyOnRead([message()])) == plain == Holder(items=CopyOnRead([message()]))
    assert repr(Holder(items=CopyOnRead([message()]))) == repr(plain)


def test_an_edit_through_pydantic_shows_in_the_list_and_not_in_the_store():
    service, key = InMemorySessionService(), {"app_name": "a", "user_id": "u", "session_id": "s"}
    service.append_event(service.create_session(**key).blocking_get(), Event(author="a")).blocking_get()
    session = service.get_session(**key).blocking_get()
    pydantic.TypeAdapter(list[Event]).validate_python(session.events)[0].author = "b"
    assert (session.events[0].author, service.get_session(**key).blocking_get().events[0].author) == (
        "b",
        "a",
    )


def test_only_what_is_read_is_copied():
    shared = [message(), message()]
    items = clone(CopyOnRead(shared))
    assert type(items[1]) is types.Content
    assert [one is other for one, other in zip(peek(items), shared, strict=True)] == [True, False]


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


def test_a_model_with_unusual_slots_is_cloned_too():
    class Lean(pydantic.BaseModel):
        __slots__ = ()
        items: list[int]

    original = Lean(items=[1])
    copy = clone(original)
    assert (type(copy), copy) == (Lean, original)
    assert copy.items is not original.items


def test_a_copy_of_a_kept_clone_has_its_own_field_names():
    one, other = clone_to_keep(message()), clone_to_keep(message())
    clone(one).parts[0].text = "set"
    assert (one, other.parts[0].model_fields_set) == (message(), {"function_call"})


class Subclass(LlmRequest):
    extra: int = 0


@pytest.mark.parametrize(
    "read",
    [
        lambda request: request.contents,
        lambda request: request.clone().contents,
        lambda request: clone(request).contents,
        lambda request: request.model_copy().contents,
        lambda request: copy.deepcopy(request).contents,
        lambda request: pickle.loads(pickle.dumps(request)).contents,
        lambda request: dict(request)["contents"],
        lambda request: Subclass(**dict(request)).contents,
    ],
)
def test_no_way_of_reading_a_request_reaches_the_history(read):
    shared = [message()]
    request = replace(LlmRequest(), contents=CopyOnRead.unopened([(Shared(shared), 1)]))
    assert request.model_dump() == LlmRequest(contents=shared).model_dump()
    assert request.peek_contents()[0] is request.clone().peek_contents()[0] is shared[0]
    spoil(Holder(items=read(request)).items[0])
    assert (shared, Subclass().contents) == ([message()], [])
