"""What comes during a wait is heard, and neither ends the wait nor repeats a step."""

import pytest
from google.genai import types

from rxadk import LoopAgent, ParallelAgent, step_outcomes
from tests.support.core import Chat, call, outline, reply
from tests.support.steps import (
    BLOCKED,
    answer,
    answers,
    call_with_id,
    down,
    fail,
    flow,
    job,
    payer,
    paying,
    results_in,
    said,
    step,
    told,
)


def test_a_second_call_that_fails_leaves_the_first_waited_for():
    replies = [{"status": "pending"}, {"error": "A request is already open."}]
    turns = [call("job"), "I have asked.", call("job"), "Still waiting.", "Approved."]
    chat = Chat(flow(step("approve", *turns, tools=[job(lambda: replies.pop(0))]), payer(ledger := [])))
    paused = chat.ask()
    assert (said(chat.ask("Please chase them.")), ledger) == (["Still waiting."], [])
    assert (said(chat.ask(answer(paused, ok=True))), ledger) == (["Approved.", "Paid."], ["pay"])


def test_parallel_branches_whose_models_give_one_call_id_both_wait():
    branches = [step(name, call_with_id("job", "call_0"), "Approved.", tools=[job()]) for name in "ab"]
    chat = Chat(flow(ParallelAgent("both", sub_agents=branches), step("ship", "Shipped.")))
    first, second = answers(chat.ask(), ok=True)
    assert said(chat.ask(first)) == ["Approved."]
    assert said(chat.ask(second)) == ["Approved.", "Shipped."]


def test_an_approval_does_not_reopen_a_finished_wait_with_the_same_call_id():
    pack = step("pack", call_with_id("job", "call_0"), "Packed.", tools=[job()])
    billing = step("billing", call_with_id("pay", "call_0"), "Paid.", tools=[paying([], confirm=True)])
    chat = Chat(flow(pack, billing, step("ship", "Shipped.")))
    asked = chat.ask(answer(chat.ask(), done=True))
    assert said(chat.ask(answer(asked))) == ["Paid.", "Shipped."]
    assert list(step_outcomes(chat.session).values()) == ["done"] * 4


def test_a_text_does_not_start_a_transfer_that_was_held_for_approval():
    ship = step("ship", call("dispatch"), "Shipped.", tools=[paying(ledger := [], "dispatch")])
    both = [call("pay"), call("transfer_to_agent", {"agent_name": "ship"})]
    chat = Chat(flow(step("desk", both, "Not yet.", tools=[paying(ledger, confirm=True)], sub_agents=[ship])))
    chat.ask()
    assert (said(chat.ask("Any news?")), ledger) == (["Not yet."], [])


def test_a_text_does_not_run_a_refused_branch_again():
    branches = [step("screen", BLOCKED, "Fine."), step("ask", call("job"), "Not yet.", tools=[job()])]
    chat = Chat(ParallelAgent("both", sub_agents=branches))
    chat.ask()
    assert said(chat.ask("Any news?")) == ["Not yet."]


def test_a_text_reaches_an_agent_without_history_with_its_open_call():
    def model(request):
        return "Not yet." if results_in(request) else call("job")

    started = []
    chat = Chat(flow(step("pack", model, tools=[job(lambda: started.append(1))], include_contents="none")))
    chat.ask()
    assert (said(chat.ask("Any news?")), started) == (["Not yet."], [1])


@pytest.mark.parametrize(("faq", "error"), [(BLOCKED, type(None)), (down(), ConnectionError)])
def test_an_approval_is_answered_after_a_side_question_went_wrong(faq, error):
    turns = [call("pay"), call("transfer_to_agent", {"agent_name": "faq"}), "Paid."]
    desk = step("desk", *turns, tools=[paying(ledger := [], confirm=True)], sub_agents=[step("faq", faq)])
    chat = Chat(flow(desk, step("ship", "Shipped.")))
    yes = answer(chat.ask())
    assert type(chat.finish("A side question.").error) is error
    assert (said(chat.ask(yes)), ledger) == (["Paid.", "Shipped."], ["pay"])


@pytest.mark.parametrize("id", [None, "mistyped"])
def test_a_result_for_no_known_call_is_an_error(id):
    chat = Chat(flow(payer(ledger := []), step("pack", call("job"), tools=[job()])))
    chat.ask()
    result = types.Part(function_response={"id": id, "name": "job", "response": {"done": True}})
    assert str(chat.finish(result).assert_failure(ValueError).error).startswith(f"No call with id {id!r}")
    assert ledger == ["pay"]


def test_an_approval_sent_to_the_tools_own_call_is_an_error():
    chat = Chat(flow(payer(ledger := [], confirm=True)))
    asked = chat.ask()
    (own,) = asked[0].get_function_calls()
    chat.finish(reply(own, {"confirmed": True})).assert_failure(ValueError)
    assert ledger == []
    assert (said(chat.ask(answer(asked))), ledger) == (["Paid."], ["pay"])


def test_text_beside_an_approval_reaches_the_model():
    chat = Chat(payer([], confirm=True))
    chat.ask(types.UserContent([answer(chat.ask()), "Tell Bo."]))
    assert outline(chat.requests[-1]) == [
        "user: hi",
        "user: For context, this was said while the next call was waited for:, [user] said: Tell Bo.",
        "model: call pay",
        "user: result pay {'result': 'ok'}",
    ]


def test_what_the_user_said_meanwhile_reaches_the_model_with_the_result():
    chat = Chat(flow(order := step("order", call("job"), "Noted.", "Sent.", tools=[job()])))
    paused = chat.ask("To Paris.")
    chat.ask("No, Berlin.")
    chat.ask(answer(paused, in_stock=True))
    assert outline(order.model.requests[-1]) == [
        "user: To Paris.",
        "user: For context, this was said while the next call was waited for:, "
        "[user] said: No, Berlin., [you] said: Noted.",
        "model: call job",
        "user: result job {'in_stock': True}",
    ]


def test_a_later_step_is_shown_the_real_result_of_a_long_running_call():
    ask = step("ask", call("job"), "Asked.", "Answered.", tools=[job(lambda: "pending")])
    chat = Chat(flow(ask, pay := step("pay", "Paid.")))
    chat.ask(answer(chat.ask(), decision="declined"))
    assert outline(pay.model.requests[0])[2:] == [
        'user: For context:, [ask] `job` tool returned result: {"result":"pending"}',
        "user: For context:, [ask] said: Asked.",
        'user: For context:, [ask] `job` tool returned result: {"decision":"declined"}',
        "user: For context:, [ask] said: Answered.",
    ]


def test_abandon_keeps_a_result_that_has_come():
    chat = Chat(flow(send := step("send", call("job"), down(), "It did.", tools=[job()])))
    fail(chat, answer(chat.ask(), sent="500 euros"))
    chat.runner.abandon(user_id="u", session_id="s").blocking_await()
    chat.ask("Did it go through?")
    assert results_in(send.model.requests[-1]) == [{"sent": "500 euros"}]


def test_a_transfer_during_a_wait_does_not_end_the_step():
    turns = [call("job"), call("transfer_to_agent", {"agent_name": "faq"}), "Rejected."]
    approve = step(
        "approve", *turns, tools=[job()], sub_agents=[step("faq", "Two days.")], output_key="verdict"
    )
    pay = step("pay", "Done.", instruction="{verdict}")
    chat = Chat(flow(approve, pay))
    no = answer(chat.ask(), approved=False)
    assert said(chat.ask("How long?")) == ["Two days."]
    assert said(chat.ask(no)) == ["Rejected.", "Done."]
    assert told(pay) == ["Rejected."]


def test_a_result_that_comes_twice_does_not_answer_a_later_call_with_the_same_id():
    ledger = []
    approve = step("approve", call_with_id("job", "call_0"), "Approved.", tools=[job()])
    chat = Chat(LoopAgent("claims", sub_agents=[approve, payer(ledger)], max_iterations=2))
    yes = answer(chat.ask(), approved=True)
    chat.ask(yes)
    chat.ask(yes)
    assert ledger == ["pay"]


def test_progress_that_comes_after_the_result_is_refused():
    chat = Chat(flow(step("export", call("job"), "Finished.", tools=[job()], output_key="status")))
    events = chat.ask()
    chat.ask(answer(events, done=True))
    progress = answer(events, percent=90)
    progress.function_response.will_continue = True
    chat.finish(progress).assert_error(ValueError)
    assert chat.session.state == {"status": "Finished."}


def test_a_step_gets_the_text_that_it_answers_and_never_an_earlier_steps_result():
    def reading(name):
        return step(name, "Ok.", instruction=lambda context: context.user_content.parts[0].text)

    turns = [call("job"), call("transfer_to_agent", {"agent_name": "faq"}), "Approved."]
    faq, file = reading("faq"), reading("file")
    chat = Chat(flow(step("approve", *turns, tools=[job()], sub_agents=[faq]), file))
    yes = answer(chat.ask("Order 7"), approved=True)
    chat.ask("How long?")
    chat.ask(yes)
    assert (told(faq), told(file)) == (["How long?"], ["Order 7"])
