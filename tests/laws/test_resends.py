"""A message that is sent again after a failure goes on with its turn, and is not a second order."""

import itertools

import pytest
from google.genai import types

from rxadk import AgentTool, FunctionTool, LoopAgent, Maybe, ParallelAgent, RunConfig, SequentialAgent
from rxadk.agents._history import _REMINDER, INTERRUPTED
from rxadk.plugins import MaintenancePlugin, SaveFilesAsArtifactsPlugin
from tests.support.core import Chat, call, outline, plugin, raising, texts
from tests.support.steps import answer, answers, down, fail, flow, payer, paying, results_in, said, step


def failing_once():
    failures = [down()]

    def hook(*_, **__):
        if failures:
            raise failures.pop()

    return hook


def obedient_payer(ledger, **options):
    """Pays once for each order that its model reads."""

    def model(request):
        orders = outline(request).count("user: Pay Bo.")
        return call("pay") if orders > len(results_in(request)) else "Paid."

    return step("billing", model, tools=[paying(ledger)], **options)


def test_its_state_does_not_undo_what_finished_steps_wrote():
    def pay(tool_context):
        tool_context.state["balance"] -= 30

    chat = Chat(flow(step("billing", call("pay"), "Paid.", tools=[pay]), step("receipt", down(), "Sent.")))
    fail(chat, state_delta={"balance": 100})
    assert said(chat.ask(state_delta={"balance": 100})) == ["Sent."]
    assert chat.session.state == {"balance": 70}


@pytest.mark.parametrize("is_in_workflow", [True, False])
def test_an_agent_without_history_still_sees_its_finished_call(is_in_workflow):
    ledger, turns = [], [down(), "Paid."]

    def model(request):
        return turns.pop(0) if results_in(request) else call("pay")

    billing = step("billing", model, tools=[paying(ledger)], include_contents="none")
    chat = Chat(flow(billing) if is_in_workflow else billing)
    fail(chat)
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay"])


def test_the_model_reads_the_order_once():
    billing = step("billing", call("pay"), down(), "Paid.", tools=[paying([])])
    chat = Chat(flow(billing))
    fail(chat, "Pay Bo.")
    chat.ask("Pay Bo.")
    assert outline(billing.model.requests[-1]) == [
        "user: Pay Bo.",
        "model: call pay",
        "user: result pay {'result': 'ok'}",
    ]


def test_it_does_not_take_the_place_of_the_last_steps_reply():
    edit = step("edit", down(), "Edited.", include_contents="none")
    chat = Chat(flow(step("draft", "Dear Ann"), edit))
    fail(chat)
    chat.ask()
    assert list(map(outline, edit.model.requests)) == [["user: For context:, [draft] said: Dear Ann"]] * 2


def numbering_messages():
    numbers = itertools.count()
    return plugin(
        on_user_message=lambda _, message: types.UserContent([*message.parts, f"No. {next(numbers)}"])
    )


@pytest.mark.parametrize("editor", [SaveFilesAsArtifactsPlugin, numbering_messages])
def test_it_goes_on_although_a_plugin_edits_it_differently_each_time(editor):
    chat = Chat(flow(payer(ledger := []), step("receipt", down(), "Sent.")), editor())
    invoice = types.Part.from_bytes(data=b"invoice", mime_type="application/pdf")
    fail(chat, message := types.UserContent(["Pay this.", invoice]))
    assert (said(chat.ask(message)), ledger) == (["Sent."], ["pay"])


def test_another_file_of_the_same_name_is_a_new_turn():
    def upload(data):
        return types.Part(inline_data={"data": data, "mime_type": "application/pdf", "display_name": "a.pdf"})

    read = step("read", "100 euros", "250 euros", output_key="amount")
    chat = Chat(flow(read, step("book", down(), "Booked.")), SaveFilesAsArtifactsPlugin())
    fail(chat, upload(b"first"))
    assert said(chat.ask(upload(b"second"))) == ["250 euros", "Booked."]
    assert chat.session.state == {"amount": "250 euros"}


def test_no_step_is_repeated_after_a_closing_hook_failed():
    chat = Chat(flow(payer(ledger := [])), plugin(after_run=failing_once()))
    fail(chat)
    assert (texts(chat.ask()), ledger) == (["Paid."], ["pay"])


def test_a_payment_inside_an_agent_tool_is_not_repeated(new_chat):
    def desk(request):
        results = results_in(request)
        return "Done." if results and "error" not in results[-1] else call("checkout", {"request": "Buy"})

    checkout = SequentialAgent("checkout", sub_agents=[payer(ledger := []), step("receipt", down(), "Sent.")])
    chat = new_chat(flow(step("desk", desk, tools=[AgentTool(checkout)])))
    fail(chat)
    assert (said(chat.ask()), ledger) == (["Done."], ["pay"])


def test_a_check_in_after_agent_is_made_although_the_caller_left_just_before_it():
    review = step("review", "Looks bad.", after_agent_callback=raising(ValueError("The claim is invalid.")))
    chat = Chat(flow(review, payer(ledger := [])))
    chat.run().take(1).test(chat.clock)
    chat.clock.advance_by(1)
    assert (str(chat.finish().assert_error(ValueError).error), ledger) == ("The claim is invalid.", [])


def test_an_approval_can_be_sent_again_while_another_branch_waits():
    first = step("first", call("pay"), down(), "Paid.", tools=[paying(ledger := [], confirm=True)])
    chat = Chat(ParallelAgent("both", sub_agents=[first, payer(ledger, confirm=True)]))
    fail(chat, yes := answer([event for event in chat.ask() if event.author == "first"]))
    assert (said(chat.ask(yes)), ledger) == (["Paid."], ["pay"])


def test_two_approvals_in_one_message_can_be_sent_again():
    ledger, failures = [], [down()]

    def check(tool, args, tool_context):
        if tool.name == "tip" and tool_context.tool_confirmation and failures:
            raise failures.pop()

    tools = [paying(ledger, confirm=True), paying(ledger, "tip", confirm=True)]
    chat = Chat(step("billing", [call("pay"), call("tip")], "Paid.", tools=tools, before_tool_callback=check))
    both = types.UserContent(answers(chat.ask()))
    fail(chat, both, run_config=RunConfig(tool_execution_mode="sequential"))
    assert (said(chat.ask(both)), ledger) == (["Paid."], ["pay", "tip"])


def test_the_opposite_answer_to_a_used_question_is_an_error():
    chat = Chat(step("billing", call("pay"), down(), "Not paid.", tools=[paying(ledger := [], confirm=True)]))
    asked = chat.ask()
    fail(chat, answer(asked, confirmed=False))
    chat.finish(answer(asked, confirmed=True)).assert_failure(ValueError)
    assert ledger == []


def test_it_is_no_second_order_in_a_loops_next_round():
    steps = [obedient_payer(ledger := []), step("check", down(), "Again.", "Fine.")]
    fail(chat := Chat(LoopAgent("rounds", sub_agents=steps, max_iterations=2)), "Pay Bo.")
    assert (said(chat.ask("Pay Bo.")), ledger) == (["Again.", "Paid.", "Fine."], ["pay"])


def test_it_is_no_second_order_for_a_step_whose_after_agent_failed():
    chat = Chat(flow(obedient_payer(ledger := [], after_agent_callback=failing_once())))
    fail(chat, "Pay Bo.")
    assert (said(chat.ask("Pay Bo.")), ledger) == (["Paid."], ["pay"])


@pytest.mark.parametrize("include_contents", ["default", "none"])
def test_the_model_does_not_read_a_reply_that_after_agent_rejected(include_contents):
    options = {"after_agent_callback": failing_once(), "include_contents": include_contents}
    fail(chat := Chat(step("desk", "Rude.", "Polite.", **options)))
    assert (said(chat.ask()), outline(chat.requests[-1])) == (["Polite."], ["user: hi"])


def test_a_good_reply_stays_when_only_the_workflows_check_failed():
    desk = step("desk", "One.", "Two.")
    fail(chat := Chat(flow(desk, after_agent_callback=failing_once())))
    assert said(chat.ask() + chat.ask("More.")) == ["One.", "Two."]
    assert outline(desk.model.requests[-1]) == ["user: hi", "model: One.", "user: More."]


def test_a_loop_keeps_its_earlier_reply_and_is_reminded_of_the_message():
    poet = step("poet", "Roses.", down(), "Violets.")
    fail(chat := Chat(LoopAgent("rounds", sub_agents=[poet], max_iterations=2)), "Rhyme.")
    assert said(chat.ask("Rhyme.")) == ["Violets."]
    assert outline(poet.model.requests[-1]) == ["user: Rhyme.", "model: Roses.", f"user: {_REMINDER} Rhyme."]


def test_it_is_no_second_order_for_a_lone_agent_after_a_closing_hook_failed():
    chat = Chat(obedient_payer(ledger := []), plugin(after_run=failing_once()))
    fail(chat, "Pay Bo.")
    assert (said(chat.ask("Pay Bo.")), ledger, len(chat.requests)) == (["Paid."], ["pay"], 2)


def test_the_model_reads_it_after_a_cancellation_in_the_first_call():
    chat = Chat(step("desk", call("hang"), "Found.", tools=[FunctionTool(Maybe.never, name="hang")]))
    chat.finish("Find Bo.").dispose()
    chat.clock.advance_by(1)
    assert said(chat.ask("Find Bo.")) == ["Found."]
    assert outline(chat.requests[-1]) == [
        "user: Find Bo.",
        "model: call hang",
        f"user: result hang {INTERRUPTED}",
        "user: Find Bo.",
    ]


def test_a_check_in_after_agent_is_made_although_the_process_died_in_it():
    def check(callback_context):
        at_death.append(chat.session.events)
        raise ValueError("The claim is invalid.")

    at_death = []
    claim = flow(step("review", "Looks bad.", after_agent_callback=check), payer(ledger := []))
    chat, restarted = Chat(claim), Chat(claim)
    chat.finish().assert_error(ValueError)
    store = restarted.runner.session_service
    session = store.create_session(app_name="flow", user_id="u", session_id="s").blocking_get()
    for event in at_death[0]:
        store.append_event(session, event).blocking_get()
    assert (str(restarted.finish().assert_error(ValueError).error), ledger) == ("The claim is invalid.", [])


def test_no_step_is_repeated_although_a_resend_was_refused_in_between():
    maintenance = MaintenancePlugin(message="Closed.")
    fail(chat := Chat(flow(payer(ledger := [])), maintenance, plugin(after_run=failing_once())))
    maintenance.active = True
    assert said(chat.ask()) == ["Closed."]
    maintenance.active = False
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay"])


def test_it_gives_the_reply_that_the_caller_never_got():
    deliver = failing_once()
    report = plugin(on_event=lambda _, event: deliver() if event.text == "Paid." else None)
    chat = Chat(flow(payer(ledger := [])), report)
    assert said(chat.finish().assert_error(ConnectionError).values) == []
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay"])


def test_two_orders_that_a_hook_masks_alike_are_two_turns():
    def mask(context, message):
        context.state["iban"] = message.parts[0].text.split()[-1]
        return types.UserContent("Pay [IBAN]")

    def pay(tool_context):
        ledger.append(tool_context.state["iban"])

    ledger, billing = [], step("billing", call("pay"), "Paid.", tools=[pay])
    chat = Chat(flow(billing, step("receipt", down(), "Sent.")), plugin(on_user_message=mask))
    fail(chat, "Pay DE11")
    assert (said(chat.ask("Pay FR22")), ledger) == (["Paid.", "Sent."], ["DE11", "FR22"])
