"""A resend goes where its first copy went, whatever waits, and its caller gets what it missed."""

import pytest
from google.genai import types

from rxadk import (
    App,
    Completable,
    InMemoryRunner,
    LlmResponse,
    ParallelAgent,
    ResumabilityConfig,
    step_outcomes,
)
from rxadk.agents import _sent
from rxadk.plugins import MaintenancePlugin, RedactionPlugin
from tests.support.core import Chat, call, outline, plugin
from tests.support.steps import answer, answers, down, fail, flow, job, payer, paying, said, step

CUT = LlmResponse.from_text("I have pa", finish_reason="MAX_TOKENS")
QUESTION = "adk_request_confirmation"


def times_read(text, agent):
    return outline(agent.model.requests[-1]).count(f"user: {text}")


def called(events):
    return [each.name for event in events for each in event.get_function_calls()]


def losing(is_lost):
    """Fails the first delivery of such an event, which is stored by then."""
    failures = [down()]

    def deliver(_, event):
        if failures and is_lost(event):
            raise failures.pop()

    return plugin(on_event=deliver)


def after_a_second(callback_context):
    return Completable.timer(1).to_maybe()


def as_after_a_crash(chat, count):
    """A chat whose store has only the first events of this one's."""
    restarted = Chat(chat.agent)
    store = restarted.runner.session_service
    session = store.create_session(app_name=chat.agent.name, user_id="u", session_id="s").blocking_get()
    for event in chat.session.events[:count]:
        store.append_event(session, event).blocking_get()
    return restarted


@pytest.mark.parametrize("is_in_workflow", [True, False])
@pytest.mark.parametrize("has_crashed", [True, False])
def test_a_job_that_has_started_is_not_ordered_again(is_in_workflow, has_crashed):
    desk = step("desk", call("job"), down(), "Started.", tools=[job(lambda: "started")])
    fail(chat := Chat(flow(desk) if is_in_workflow else desk), "Export.")
    chat = as_after_a_crash(chat, 3) if has_crashed else chat
    assert (said(chat.ask("Export.")), times_read("Export.", desk)) == (["Started."], 1)


def test_a_job_is_not_ordered_again_after_the_caller_left_at_its_first_result():
    desk = step("desk", call("job"), "Started.", tools=[job(lambda: "started")])
    chat = Chat(flow(desk))
    chat.run("Export.").take(2).test(chat.clock)
    chat.clock.advance_by(1)
    assert (said(chat.ask("Export.")), times_read("Export.", desk)) == (["Started."], 1)


def test_a_second_job_does_not_take_the_place_of_the_first():
    turns = [call("job"), down(), call("job"), "Both started.", "One is done."]
    chat = Chat(flow(step("desk", *turns, tools=[job(lambda: "started")]), payer(ledger := [])))
    fail(chat)
    assert (said(chat.ask(answer(chat.ask(), ok=True))), ledger) == (["One is done."], [])


@pytest.mark.parametrize("fault", [down(), CUT])
def test_a_branch_goes_on_while_another_waits(fault):
    tools = [paying(ledger := [], "ship")]
    ship = step("ship", call("ship"), fault, "Shipped.", tools=tools, before_agent_callback=after_a_second)
    chat = Chat(ParallelAgent("both", sub_agents=[billing := payer(ledger, confirm=True), ship]))
    chat.finish("Swap.")
    events = chat.ask("Swap.")
    assert (said(events), called(events), ledger) == (["Shipped."], [QUESTION], ["ship"])
    assert (times_read("Swap.", ship), len(billing.model.requests)) == (1, 1)


def test_a_branch_that_a_crash_kept_from_starting_is_started():
    ship = step("ship", "Shipped.", before_agent_callback=after_a_second)
    chat = Chat(ParallelAgent("both", sub_agents=[billing := payer([], confirm=True), ship]))
    chat.ask()
    assert (said(as_after_a_crash(chat, 4).ask()), len(billing.model.requests)) == (["Shipped."], 1)


@pytest.mark.parametrize("is_in_workflow", [True, False])
def test_it_gives_the_question_that_the_caller_never_got(is_in_workflow):
    billing = payer(ledger := [], confirm=True)
    chat = Chat(flow(billing) if is_in_workflow else billing)
    chat.run().take(2).test(chat.clock)
    chat.clock.advance_by(1)
    asked = chat.ask()
    assert (called(asked), len(billing.model.requests)) == ([QUESTION], 1)
    assert (said(chat.ask(answer(asked))), ledger) == (["Paid."], ["pay"])


@pytest.mark.parametrize("fault", [down(), CUT])
def test_a_text_during_a_wait_can_be_sent_again(fault):
    tools = [paying(ledger := [], confirm=True), paying(ledger, "tip")]
    desk = step("desk", call("pay"), call("tip"), fault, "Tipped.", "Paid.", tools=tools)
    yes = answer((chat := Chat(flow(desk))).ask())
    chat.finish("Add a tip.")
    assert (said(chat.ask("Add a tip.")), times_read("Add a tip.", desk)) == (["Tipped."], 1)
    assert (said(chat.ask(yes)), ledger) == (["Paid."], ["tip", "pay"])


@pytest.mark.parametrize("leaves", [True, False])
@pytest.mark.parametrize("is_parallel", [True, False])
def test_a_question_that_was_answered_gets_a_new_answer(is_parallel, leaves):
    turns = [call("job"), "Not yet.", "Soon.", "Tomorrow."]
    desk = step("desk", *turns, tools=[job()], before_agent_callback=after_a_second)
    root = ParallelAgent("both", sub_agents=[payer([], confirm=True), desk]) if is_parallel else flow(desk)
    (chat := Chat(root)).ask()
    replies = []
    for _ in range(3):
        chat.run("Any news?").take(1 if leaves else 9).do_on_next(replies.append).test(chat.clock)
        chat.clock.advance_by(10)
    assert said(replies) == ["Not yet.", "Soon.", "Tomorrow."]


def test_an_order_that_waits_in_silence_is_a_new_message_the_second_time():
    desk = step("desk", call("job"), "It is under way.", tools=[job(lambda: "started")])
    chat = Chat(flow(desk))
    app = App(name="flow", root_agent=chat.agent, resumability_config=ResumabilityConfig(is_resumable=True))
    chat.runner = InMemoryRunner(app=app, auto_create_session=True)
    assert (said(chat.ask()), said(chat.ask())) == ([], ["It is under way."])


def test_the_first_text_goes_on_with_a_turn_that_failed_after_an_approval():
    chat = Chat(flow(payer(ledger := [], confirm=True), step("receipt", down(), "Sent.")))
    fail(chat, answer(chat.ask()))
    assert (said(chat.ask()), ledger) == (["Sent."], ["pay"])


def test_a_text_starts_a_new_turn_once_its_wait_is_abandoned():
    desk = step("desk", call("job"), down(), "Started anew.", tools=[job(lambda: "started")])
    fail(chat := Chat(flow(desk)), "Export.")
    chat.runner.abandon(user_id="u", session_id="s").blocking_await()
    assert (said(chat.ask("Export.")), times_read("Export.", desk)) == (["Started anew."], 2)


def test_a_later_result_can_be_sent_again():
    chat = Chat(step("desk", call("job"), "Half way.", down(), "Finished.", tools=[job()]))
    started = chat.ask()
    chat.ask(answer(started, percent=50))
    fail(chat, last := answer(started, percent=100))
    assert (said(chat.ask(last)), chat.ask(last)) == (["Finished."], [])


def test_later_results_for_two_agents_can_be_sent_again():
    first = step("first", call("job"), "Half.", down(), "One.", tools=[job()])
    second = step("second", call("job"), "Half.", "Two.", tools=[job()])
    started = (chat := Chat(ParallelAgent("both", sub_agents=[first, second]))).ask()
    chat.ask(types.UserContent(answers(started, percent=50)))
    fail(chat, both := types.UserContent(answers(started, percent=100)))
    assert said(chat.ask(both)) == ["One.", "Two."]
    assert set(step_outcomes(chat.session).values()) == {"done"}


def test_one_of_two_results_can_be_sent_again():
    desk = step("desk", [call("job"), call("job")], down(), "One is in.", tools=[job()])
    chat = Chat(flow(desk))
    fail(chat, one := answer(chat.ask(), ok=True))
    assert said(chat.ask(one)) == ["One is in."]


def test_text_beside_an_approval_is_read_once():
    billing = step("billing", call("pay"), down(), "Paid.", tools=[paying([], confirm=True)])
    chat = Chat(billing)
    fail(chat, yes := types.UserContent([answer(chat.ask()), "Tell Bo."]))
    chat.ask(yes)
    assert str(outline(billing.model.requests[-1])).count("Tell Bo.") == 1


@pytest.mark.parametrize("include_contents", ["default", "none"])
def test_the_model_reads_a_message_that_was_refused_at_first_and_not_the_refusal(include_contents):
    translator = step("translator", "Gato.", include_contents=include_contents)
    chat = Chat(translator, maintenance := MaintenancePlugin(message="Closed."))
    maintenance.active = True
    assert said(chat.ask("Cat.") + chat.ask("Cat.")) == ["Closed."] * 2
    maintenance.active = False
    assert (said(chat.ask("Cat.")), outline(chat.requests[-1])) == (["Gato."], ["user: Cat."])


def test_after_a_cut_reply_the_model_is_asked_as_it_was_before():
    billing = step("billing", call("pay"), CUT, "Paid.", tools=[paying([])])
    chat = Chat(flow(billing))
    assert said(chat.ask() + chat.ask()) == ["I have pa", "Paid."]
    assert outline(billing.model.requests[2]) == outline(billing.model.requests[1])


def test_a_footer_goes_with_its_cut_reply():
    footer = types.ModelContent("No advice.")
    chat = Chat(step("desk", CUT, "Whole.", after_agent_callback=lambda callback_context: footer))
    assert said(chat.ask() + chat.ask()) == ["I have pa", "No advice.", "Whole.", "No advice."]
    assert outline(chat.requests[-1]) == ["user: hi"]


def test_a_branch_that_an_approval_starts_again_does_not_read_its_cut_reply():
    poet = step("poet", CUT, "Whole.")
    chat = Chat(ParallelAgent("both", sub_agents=[poet, payer([], confirm=True)]))
    assert sorted(said(chat.ask(answer(chat.ask())))) == ["Paid.", "Whole."]
    assert outline(poet.model.requests[-1]) == ["user: hi"]


def desk_that_counts_turns(ledger, *turns):
    def count(callback_context):
        callback_context.state["turns"] = callback_context.state.get("turns", 0) + 1

    tools = [paying(ledger, confirm=True), paying(ledger, "tip")]
    return step("desk", call("pay"), *turns, tools=tools, after_agent_callback=count)


def test_a_text_that_led_to_nothing_is_new_once_an_earlier_turn_has_gone_on():
    chat = Chat(desk_that_counts_turns([], down(), "Paid.", "You have 5."))
    yes = answer(chat.ask())
    fail(chat, "Balance?")
    assert said(chat.ask(yes) + chat.ask("Balance?")) == ["Paid.", "You have 5."]
    assert outline(chat.requests[-1])[-2:] == ["model: Paid.", "user: Balance?"]


def test_a_text_that_led_to_a_call_is_no_second_order_once_an_earlier_turn_has_gone_on():
    chat = Chat(desk := desk_that_counts_turns([], call("tip"), down(), "Paid.", "Tipped."))
    yes = answer(chat.ask())
    fail(chat, "Add a tip.")
    assert said(chat.ask(yes) + chat.ask("Add a tip.")) == ["Paid.", "Tipped."]
    last = outline(chat.requests[-1])[-1]
    assert times_read("Add a tip.", desk) == 1
    assert last.startswith("user: For context")
    assert last.endswith("Add a tip.")


@pytest.mark.parametrize("hook", ["after_agent", "after_run"])
def test_no_step_is_repeated_after_a_deadline_in_a_closing_hook(hook):
    delays = [60]

    def audit(*_):
        return Completable.timer(delays.pop() if delays else 0).to_maybe()

    chat = Chat(flow(payer(ledger := [])), plugin(**{hook: audit}))
    chat.run().timeout(5).test(chat.clock)
    chat.clock.advance_by(10)
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay"])
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay", "pay"])


def test_an_approval_gets_the_reply_that_the_caller_never_got():
    chat = Chat(flow(payer(ledger := [], confirm=True)), losing(lambda event: event.text == "Paid."))
    fail(chat, yes := answer(chat.ask()))
    assert (said(chat.ask(yes)), ledger) == (["Paid."], ["pay"])
    chat.finish(yes).assert_failure(ValueError)


def test_it_gets_the_stored_reply_once_the_workflows_own_check_has_passed():
    failures = [down(), down()]

    def check(callback_context):
        if failures:
            raise failures.pop()

    fail(chat := Chat(flow(payer(ledger := []), after_agent_callback=check)))
    chat.finish().assert_failure(ConnectionError)
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay"])


def masking_chat(ledger):
    return Chat(flow(payer(ledger), step("receipt", down(), "Sent.")), RedactionPlugin(r"\w+@example\.com"))


@pytest.mark.parametrize("is_in_state", [True, False])
@pytest.mark.parametrize(("second", "payments"), [("ann", 1), ("bob", 2)])
def test_orders_that_a_guard_masks_alike_are_told_apart(is_in_state, second, payments):
    def order(name):
        address = f"{name}@example.com"
        return {"state_delta": {"to": address}} if is_in_state else {"message": f"Pay {address}"}

    fail(chat := masking_chat(ledger := []), **order("ann"))
    chat.ask(**order(second))
    assert len(ledger) == payments


def test_the_store_does_not_show_whether_two_secrets_are_the_same():
    chats = [masking_chat([]), masking_chat([])]
    for chat in chats:
        fail(chat, "Pay ann@example.com")
    first, second = (chat.session.events[0].custom_metadata[_sent.FINGERPRINT].split() for chat in chats)
    assert first[0] == _sent._digest([chats[0].session.events[0].text])
    assert first[-1] != second[-1]


def test_another_process_takes_a_masked_message_for_a_resend(monkeypatch):
    fail(chat := masking_chat(ledger := []), "Pay ann@example.com")
    monkeypatch.setattr(_sent, "_KEY", b"another key")
    monkeypatch.setattr(_sent, "_KEY_NAME", "another name")
    assert (said(chat.ask("Pay ann@example.com")), ledger) == (["Sent."], ["pay"])
