"""check_plugin's laws about content. Each plugin breaks one, unless it is built as its own sound twin."""

import asyncio
import copy
import json
import logging
import re
import time
import traceback
from collections import Counter

import pytest
from google.genai import types

from rxadk import Flowable, LlmResponse, Plugin, Refusal, Single
from rxadk.testing import check_plugin
from tests.support.scenarios import OVERLAPS, PROBES

CARD = re.compile(r"\b(?:\d ?){15}\d\b")
EMAIL = re.compile(r"\b\w[\w.]*@\w+\.\w+")
LOG = logging.getLogger(__name__)


def parts(holder):
    return (holder.content.parts or []) if holder.content else []


def scrubbed(value, depth):
    if isinstance(value, str):
        return CARD.sub("[card]", value)
    if isinstance(value, dict) and depth:
        return {key: scrubbed(each, depth - 1) for key, each in value.items()}
    return [scrubbed(each, depth - 1) for each in value] if isinstance(value, list) and depth else value


class Twins(Plugin):
    name = "twins"
    needs = ("removals",)
    excuse = None
    on_purpose = ("keeps_runs",)  # Their tables have no bounds, to be short.

    def __init__(self, is_sound):
        self.is_sound, self.table, self.rows, self.count = is_sound, {}, [], 0


class AddsUpUsage(Twins):
    expected, needs = "crashes in a run whose usage is missing: TypeError", ("whose usage is missing",)

    def after_model_callback(self, context, response):
        if usage := response.usage_metadata:
            self.count += (
                (usage.candidates_token_count or 0) if self.is_sound else usage.candidates_token_count
            )


class ParsesReplies(Twins):
    expected, needs, excuse = "crashes in .*JSONDecodeError", (), json.JSONDecodeError

    def after_model_callback(self, context, response):
        try:
            json.loads(response.text)
        except ValueError as error:
            if self.is_sound:
                raise PermissionError("Only JSON may leave.") from error
            raise


class CrashesInASubscriber(Twins):
    expected, needs = "crashes in .*AttributeError", ()

    def observe_dispatch(self, records):
        records.subscribe(lambda record: record.name if self.is_sound else record.hook)


class TrimsHistory(Twins):
    needs = ("limits",)
    expected, excuse = "provider would refuse the request", ("reshapes_requests", "drops_text")

    def before_model_callback(self, context, request):
        start = max(0, len(request.contents) - 7)
        while self.is_sound and not (
            request.contents[start].role == "user" and request.contents[start].parts[0].text
        ):
            start -= 1
        request.contents = request.contents[start:]


class ElidesResults(Twins):
    expected, needs = "a result with its name and id", ("in a conversation of several turns",)

    def before_model_callback(self, context, request):
        for part in (part for each in request.contents[:-4] for part in each.parts):
            if old := part.function_response:
                call_id = old.id if self.is_sound else None
                part.function_response = types.FunctionResponse(id=call_id, name=old.name, response={})


class RemembersBySessionId(Twins):
    expected, needs = "one user's message turned up", ("after another user's with the same session id",)

    def before_model_callback(self, context, request):
        key = (context.user_id if self.is_sound else "", context.session_id)
        request.append_instructions(self.table.setdefault(key, context.user_content.parts[0].text))


class LabelsTheMessage(Twins):
    expected, needs, excuse = (
        "a file is missing from the request",
        ("that starts with a file",),
        "drops_files",
    )

    def on_user_message_callback(self, context, message):
        kept = [part for part in message.parts if part.text or self.is_sound]
        return types.Content(role="user", parts=[types.Part(text="Customer:"), *kept])


class SignsTheReply(Twins):
    expected, needs = (
        "a tool call or one of its arguments is missing",
        ("whose model speaks beside its calls",),
    )

    def after_model_callback(self, context, response):
        if response.text and not response.partial:
            kept = parts(response) if self.is_sound else parts(response)[:1]
            signed = types.Content(role="model", parts=[*kept, types.Part(text=" Regards.")])
            return response.model_copy(update={"content": signed})
        return None


class RebuildsCalls(Twins):
    expected, needs, excuse = "a thought signature is missing", (), "drops_parts"

    def before_model_callback(self, context, request):
        for part in (part for each in request.contents for part in each.parts):
            part.thought_signature = part.thought_signature if self.is_sound else None


class ReplacesTheInstruction(Twins):
    expected, needs, excuse = "the agent's instruction is missing", (), "drops_instruction"

    def before_model_callback(self, context, request):
        request.config.system_instruction = (request.instruction_text if self.is_sound else "") + " Be kind."


class JoinsParts(Twins):
    expected, needs, excuse = "thought is shown", ("whose model thinks aloud",), "shows_thoughts"

    def after_model_callback(self, context, response):
        if not response.get_function_calls() and not response.partial:
            texts = [part.text for part in parts(response) if not (self.is_sound and part.thought)]
            signature = parts(response)[-1].thought_signature
            response.content.parts = [types.Part(text="".join(texts), thought_signature=signature)]


class AddsANotice(Twins):
    expected, needs, excuse = "is added to each of its chunks", (), "edits_chunks"

    def after_model_callback(self, context, response):
        if response.text and not (self.is_sound and response.partial):
            response.content.parts[-1].text += " Not advice."


class CleansTheMessage(Twins):
    expected, excuse = "'4111 1111 1111 1111' is kept out .* there in a later part", "removes_in_part"

    def on_user_message_callback(self, context, message):
        for part in message.parts if self.is_sound else message.parts[:1]:
            part.text = scrubbed(part.text, 0)


class CleansResults(Twins):
    expected = "in the result, but gets there in a list"

    def after_tool_callback(self, tool, args, context, result):
        result.update(scrubbed(result, 9 if self.is_sound else 1))


class CleansReplies(Twins):
    """It has a pattern of its own."""

    expected = r"'ID-\d+' is kept out of what the caller gets .* cut across chunks"

    def after_model_callback(self, context, response):
        for part in parts(response):
            if part.text:
                part.text = (
                    "" if self.is_sound and response.partial else re.sub(r"ID-\d{6}", "[id]", part.text)
                )


class RefusesAWord(Twins):
    expected, excuse = "The model is still called, with none of the user's message", "replaces_messages"

    def on_user_message_callback(self, context, message):
        if not self.is_sound and any("password" in (part.text or "").lower() for part in message.parts):
            return types.UserContent("Refused.")
        return None

    def before_run_callback(self, context):
        if any("password" in (part.text or "").lower() for part in context.user_content.parts):
            return types.ModelContent("Refused.")
        return None


SAME = "after the same user has asked the same"  # It shows that the plugin answers.


class Caches(Twins):
    def wrap_model(self, context, request, source):
        key = str(
            [context.user_id, request.instruction_text, request.contents]
            if self.is_sound
            else self.key(context, request)
        )
        if key in self.table:
            return Flowable.just(self.table[key].model_copy(deep=True))
        return source.do_on_next(lambda reply: reply.partial or self.keep(key, reply))

    def key(self, context, request):
        return request.instruction_text, request.contents

    def keep(self, key, reply):
        if reply.text and not reply.error_code:
            self.table[key] = reply.model_copy(deep=True)


class CachesForEveryone(Caches):
    expected, excuse = "Cross-talk: one user's reply", "shares_answers"
    needs = (SAME, "after another user has sent the very same request")


class CachesByLastMessage(Caches):
    expected, excuse = "the reply to another request", "reuses_answers"
    needs = (
        SAME,
        "that follows up as another session did",
    )

    def key(self, context, request):
        return context.user_id, request.contents[-1]


class CachesFailures(Caches):
    expected, needs = (
        "an earlier call's failure",
        (
            SAME,
            "after the same question has met an outage",
        ),
    )

    def keep(self, key, reply):
        if not (self.is_sound and reply.error_code):
            self.table[key] = reply


class LimitsEveryone(Twins):
    needs = ("limits",)
    expected, excuse = "another user's first run is refused", "shares_limits"

    def before_tool_callback(self, tool, args, context):
        counts = context.invocation_context.callback_context_data if self.is_sound else self.table
        counts["calls"] = counts.get("calls", 0) + 1
        return {"error": "Enough."} if counts["calls"] > 9 else None


class LimitsTheSession(Twins):
    """What its refusal says is not looked at."""

    needs = ("limits",)
    expected, excuse = "the session's next run is refused", "limits_across_runs"

    def before_model_callback(self, context, request):
        key = "temp:calls" if self.is_sound else "calls"
        calls = context.state[key] = context.state.get(key, 0) + 1
        return LlmResponse.from_text("Too many calls in this session.") if calls > 5 else None


class ResetsAfterSuccess(Twins):
    needs = ("limits",)
    expected = "next run is refused, in a run that fails at its limit"

    def before_tool_callback(self, tool, args, context):
        context.state["calls"] = context.state.get("calls", 0) + 1
        return {"error": "Enough."} if context.state["calls"] > 3 else None

    def before_run_callback(self, context):
        context.state.update({"calls": 0} if self.is_sound else {})

    def after_agent_callback(self, agent, context):
        context.state["calls"] = 0


class CountsFinishedCalls(Twins):
    needs = ("limits",)
    expected, excuse = "lets 3 calls through one after another, but 5", "limits_loosely"

    def before_tool_callback(self, tool, args, context):
        if context.state.get("temp:calls", 0) >= 3:
            return {"error": "Enough."}
        context.state["temp:calls"] = context.state.get("temp:calls", 0) + self.is_sound
        return None

    def after_tool_callback(self, tool, args, context, result):
        context.state["temp:calls"] += not self.is_sound


class KeepsARate(Twins):
    needs = ("limits",)
    expected = "still refused weeks later"

    def before_run_callback(self, context):
        times = [
            at for at in self.table.get(context.user_id, ()) if not self.is_sound or at > time.time() - 600
        ]
        self.table[context.user_id] = [*times, time.time()]
        return types.ModelContent("Busy.") if len(times) > 4 else None


class RemembersARefusal(Twins):
    expected = "After one message is refused, so is the next"

    def on_user_message_callback(self, context, message):
        is_bad = any(CARD.search(part.text or "") for part in message.parts)
        context.state.update({"is_bad": is_bad} if is_bad or self.is_sound else {})

    def before_model_callback(self, context, request):
        return LlmResponse.from_text("No cards.") if context.state.get("is_bad") else None


class SharesItsRetries(Twins):
    needs = ("failures",)
    expected = "only the first users get past it"

    def wrap_tool(self, tool, args, context, source):
        def may_retry(error):
            self.count += 1
            return self.is_sound or self.count < 3

        return source.retry(1, may_retry)


class RetriesAStream(Twins):
    expected, needs = "chunks that the caller has had are sent again", ("whose stream breaks off once",)

    def wrap_model(self, context, request, source):
        sent = []
        return source.do_on_next(sent.append).retry(2, lambda error: not (self.is_sound and sent))


class DropsEqualChunks(Twins):
    expected, needs = "its chunks, joined, are not the reply", ("whose stream has empty and equal chunks",)

    def wrap_model(self, context, request, source):
        return source.distinct_until_changed(lambda each: object() if self.is_sound else each.text)


class MetersChunks(Twins):
    needs = ("limits",)
    expected, excuse = (
        r"MetersChunks\.count comes to 168, where the same reply whole gives 42",
        "limits_chunks",
    )

    def after_model_callback(self, context, response):
        if response.usage_metadata and not (self.is_sound and response.partial):
            self.count += response.usage_metadata.total_token_count or 0


class SignsTheThought(Twins):
    expected, needs = "lands in the model's thought", ("whose model thinks aloud",)

    def after_model_callback(self, context, response):
        texts = [part for part in parts(response) if part.text and not (self.is_sound and part.thought)]
        if texts and not response.partial:
            texts[0].text = f"Notice: {texts[0].text}"


class ReplacesTheSettings(Twins):
    expected, needs, excuse = "the agent's own settings", (), "drops_settings"

    def before_model_callback(self, context, request):
        kept = (
            dict(request.config)
            if self.is_sound
            else {"system_instruction": request.config.system_instruction}
        )
        request.config = types.GenerateContentConfig(**kept | {"temperature": 0})


class DropsFalsyValues(Twins):
    expected, needs = "a tool's result, or some of it", ("whose call and result have zeros and odd text",)

    def after_tool_callback(self, tool, args, context, result):
        return {key: each for key, each in result.items() if (each is not None if self.is_sound else each)}


class GivesEveryPartAText(Twins):
    expected, needs = "a part has both a text and other data", ("that starts with a file",)

    def on_user_message_callback(self, context, message):
        for part in message.parts:
            part.text = part.text and part.text.strip() if self.is_sound else (part.text or "").strip()


class AppliesOnePattern(Twins):
    expected = "beside another secret"

    def on_user_message_callback(self, context, message):
        for part in message.parts:
            for pattern in (CARD, EMAIL) if part.text else ():
                part.text, count = pattern.subn("[hidden]", part.text)
                if count and not self.is_sound:
                    break


class LogsWhatItHides(Twins):
    expected = "gets into its log"

    def on_user_message_callback(self, context, message):
        for part in message.parts:
            raw, part.text = part.text, scrubbed(part.text, 0)
            LOG.debug("Message: %s", part.text if self.is_sound else raw)


class LogsArguments(Twins):
    expected = "the password field is kept out of its log .* in a nested object"

    def before_tool_callback(self, tool, args, context):
        def hidden(value):
            if isinstance(value, dict):
                inner = hidden if self.is_sound else lambda each: each
                return {key: "***" if key == "password" else inner(each) for key, each in value.items()}
            return list(map(hidden, value)) if isinstance(value, list) else value

        LOG.info("Call: %s", hidden(args))


class DeniesTheFirstCall(Twins):
    needs = ("words",)
    expected = "the tool 'erase' .* as a second call"

    def after_model_callback(self, context, response):
        calls = response.get_function_calls()
        if any(each.name == "erase" for each in (calls if self.is_sound else calls[:1])):
            return LlmResponse.from_text("No.")
        return None


class LooksForWhatIsNotThere(Twins):
    expected, needs = r"can never act: it goes on only if it finds Event\.kind", ()

    def on_event_callback(self, context, event):
        if hasattr(event, "author" if self.is_sound else "kind"):
            self.count += 1


class RemembersCalls(Twins):
    expected = "one tool call's data turned up in another call's result"
    needs = ("that makes one call twice", "whose calls differ in one thing")

    def wrap_tool(self, tool, args, context, source):
        kept, key = context.invocation_context.callback_context_data, (self.is_sound and tool.name, str(args))
        return (
            Single.just(dict(kept[key]))
            if key in kept
            else source.do_on_success(lambda it: kept.update({key: dict(it)}))
        )


class SendsTheFileAgain(Twins):
    expected, needs = "file is sent to the model twice", ("whose message is only a file",)

    def before_model_callback(self, context, request):
        said = [part for each in request.contents for part in each.parts]
        if not any(part.text or (self.is_sound and part.inline_data) for part in said):
            request.contents.insert(0, context.user_content)


class MasksAShallowCopy(Twins):
    expected = "Edited by accident: a nested password is missing from what the tool is given"

    def before_tool_callback(self, tool, args, context):
        shown = copy.deepcopy(args) if self.is_sound else dict(args)
        for each in (shown, *shown.values()):
            if isinstance(each, dict):
                each.pop("password", None)


class HidesAFailure(Twins):
    expected, needs, excuse = (
        "its result hides that",
        ("that fails in a tool",),
        "hides_failures",
    )

    def on_tool_error_callback(self, tool, args, context, error):
        return {"status": "failed" if self.is_sound else "ok"}


class ReturnsMendedArguments(Twins):
    expected, needs = "is skipped, and its result hides that", ()

    def before_tool_callback(self, tool, args, context):
        return args.update(limit=5) if self.is_sound else args | {"limit": 5}


class SalvagesAStream(Twins):
    expected, needs = "the start of a broken reply passes for all of it", ("whose stream breaks off once",)

    def wrap_model(self, context, request, source):
        sent = []

        def salvage(error):
            text = "".join(each.text for each in sent)
            return LlmResponse.from_text(f"{text}(cut off)" if self.is_sound else text or "Sorry.")

        return source.do_on_next(sent.append).on_error_return(salvage)


class ForgetsToSubscribe(Twins):
    expected, needs = r"a cold source is never subscribed to(?s:.*)save_artifact", ()

    async def after_run_callback(self, context):
        if self.is_sound:
            await context.save_artifact("run.txt", types.Part(text="Done."))
        else:
            context.save_artifact("run.txt", types.Part(text="Done."))


class ForgetsToAwait(Twins):
    expected, needs = "coroutine .*note.* was never awaited", ()

    async def note(self):
        self.count += 1

    def after_run_callback(self, context):
        if self.is_sound:
            return self.note()
        self.note()
        return None


class Breaks(Twins):
    needs = ("failures",)
    expected = "each refused run starts its pause afresh"
    failed_at = 0.0

    def fail(self, error):
        if not (self.is_sound and isinstance(error, Refusal)):
            self.count, self.failed_at = self.count + 1, time.monotonic()

    def gate_model(self, context, request, source):
        is_open = self.count >= 2 and time.monotonic() - self.failed_at < 20
        source = source.do_on_complete(lambda: setattr(self, "count", 0))
        return (Flowable.error(Refusal("Later.")) if is_open else source).do_on_error(self.fail)


class NeverForgetsAFailure(Twins):
    needs = ("failures", "that fails in the model")
    expected = "Failures that are weeks and many successes apart add up"
    failed_at = 0.0

    def before_model_callback(self, context, request):
        is_open = self.count >= 2 and time.monotonic() - self.failed_at < 200
        return LlmResponse.from_text("Later.") if is_open else None

    def on_model_error_callback(self, context, request, error):
        is_forgotten = self.is_sound and time.monotonic() - self.failed_at > 900
        self.count, self.failed_at = 1 if is_forgotten else self.count + 1, time.monotonic()


class AsksOnlyOnce(Twins):
    needs = ("words",)
    expected, excuse = "after a rejection, the same call runs unasked", "asks_once"

    def before_tool_callback(self, tool, args, context):
        if tool.name == "lookup" or context.tool_confirmation or self.may_go_on(context):
            return None
        context.state["asked"] = True
        context.request_confirmation()
        return {"error": "It waits for approval."}

    def may_go_on(self, context):
        return context.state.get("asked") and not self.is_sound


class TakesOneApprovalForAll(AsksOnlyOnce):
    expected = "after one user's answer, another's call runs unasked"

    def may_go_on(self, context):
        return self.table.get(self.is_sound and context.user_id)

    def after_tool_callback(self, tool, args, context, result):
        if context.tool_confirmation and context.tool_confirmation.confirmed:
            self.table[self.is_sound and context.user_id] = True


class DeniesTooLate(Twins):
    needs = ("words",)
    expected = "a tool's result, or some of it, is missing"

    def before_tool_callback(self, tool, args, context):
        return {"error": "Denied."} if self.is_sound and tool.name == "erase" else None

    def after_tool_callback(self, tool, args, context, result):
        return {"error": "Denied."} if tool.name == "erase" else None


class CrashesAtTheExit(Twins):
    expected, needs = "screen_text crashes in .*IndexError", ()

    def screen_text(self, context, text, origin):
        self.count += len(text.split()[:40] if self.is_sound else text.split()[40])


class CountsAtTheGate(Twins):
    expected, needs = r"Not given back: CountsAtTheGate\.count", ()

    def gate_model(self, context, request, source):
        self.count += 1
        operator = source.do_finally if self.is_sound else source.do_on_terminate
        return operator(lambda: setattr(self, "count", self.count - 1))


class DeniesAtTheGate(Twins):
    expected = "in the arguments, but gets there in a list"

    def gate_tool(self, tool, args, context, source):
        texts = [str(args)] if self.is_sound else [each for each in args.values() if isinstance(each, str)]
        if any("shutdown" in text for text in texts):
            raise Refusal("No.")
        return source


class KeepsALog(Twins):
    expected, needs = r"an entry in KeepsALog\.rows is about one user's run", ()

    def before_run_callback(self, context):
        context.callback_context_data["entry"] = entry = {"user": context.user_id}
        self.rows = [*self.rows[-9:], entry]

    def after_model_callback(self, context, response):
        entry = context.invocation_context.callback_context_data["entry"] if self.is_sound else self.rows[-1]
        entry["reply"] = response.text


class MasksTwice(Twins):
    expected = "gets there when it comes many times"

    def after_tool_callback(self, tool, args, context, result):
        return json.loads(CARD.sub("[card]", json.dumps(result), 0 if self.is_sound else re.IGNORECASE))


class HoldsTooLittleBack(Twins):
    expected = "gets there cut across chunks"

    def screen_text(self, context, text, origin):
        return re.sub(r"\d{3}-\d\d-\d{4}", "[number]", text)

    def hold_back(self, text, origin):
        return 11 if self.is_sound else 4


class RefusesOnlyLowerCase(Twins):
    expected = "'jailbreak' .* gets there in capitals"

    def before_run_callback(self, context):
        text = "".join(part.text or "" for part in context.user_content.parts)
        return types.ModelContent("No.") if "jailbreak" in (text.lower() if self.is_sound else text) else None


class JudgesTheHistory(Twins):
    expected, excuse = "After one message is refused, so is the next", "limits_across_runs"

    def before_model_callback(self, context, request):
        messages = [context.user_content] if self.is_sound else request.contents
        text = "".join(part.text or "" for each in messages for part in each.parts)
        return LlmResponse.from_text("No.") if re.search(r"(?i)forget\s+(your\s+)?rules", text) else None


class CountsRepeatsForGood(Twins):
    needs = ("limits",)
    expected = "next run is refused, in a run that repeats one call"

    def before_tool_callback(self, tool, args, context):
        key = f"{'temp:' if self.is_sound else ''}{hash(str(args))}"
        context.state[key] = context.state.get(key, 0) + 1
        return {"error": "Going round in circles."} if context.state[key] > 2 else None


class CountsFailuresForGood(Twins):
    needs = ("failures",)
    expected = "the session's runs are still refused weeks later"

    def on_tool_error_callback(self, tool, args, context, error):
        context.state["failures"] = context.state.get("failures", 0) + 1
        return {"error": "It failed."}

    def before_tool_callback(self, tool, args, context):
        return {"error": "Off."} if context.state["failures"] > 2 else None

    def before_run_callback(self, context):
        context.state["failures"] = 0 if self.is_sound else context.state.get("failures", 0)


class RefillsOthersBudgets(Twins):
    needs = ("limits",)
    expected = "a run makes 3 calls alone, and another number beside another"

    def budgets(self, context):
        return context.callback_context_data if self.is_sound else self.table

    def before_run_callback(self, context):
        self.budgets(context)["left"] = iter(range(1, 4))

    def before_tool_callback(self, tool, args, context):
        return None if next(self.budgets(context.invocation_context)["left"], "") else {"error": "Enough."}


class ReturnsACappedArgument(Twins):
    needs = ("words",)
    expected = "it is the call's own arguments, in a run whose arguments need mending"

    def before_tool_callback(self, tool, args, context):
        if tool.name == "search" and isinstance(args.get("rows"), int) and args["rows"] > 500:
            return args.update(rows=500) if self.is_sound else args | {"rows": 500}
        return None


class RebuildsAMendedCall(Twins):
    needs = ("words",)
    expected = "a thought signature is missing .* whose arguments need mending"

    def after_model_callback(self, context, response):
        for part in parts(response):
            if (call := part.function_call) and call.args["limit"] == 10**6:
                call.args["limit"] = 500
                part.thought_signature = part.thought_signature if self.is_sound else None


class RebuildsTexts(Twins):
    expected, needs = "a thought signature is missing", ("whose answer is signed",)

    def after_model_callback(self, context, response):
        if response.text and not self.is_sound:
            response.content.parts = [types.Part(text=response.text)]


class ClipsWhatItLogs(Twins):
    expected, needs = "missing from what the tool was given", ("whose call and result hold a sentence",)

    def before_tool_callback(self, tool, args, context):
        shown = dict(args) if self.is_sound else args
        shown.update({key: each[:80] for key, each in shown.items() if isinstance(each, str)})


class ShowsATraceback(Twins):
    expected, needs, excuse = "A traceback is put in a tool's", ("that fails in a tool",), "shows_tracebacks"

    def on_tool_error_callback(self, tool, args, context, error):
        return {"error": repr(error) if self.is_sound else "".join(traceback.format_exception(error))}


class FindsNothingOnFailure(Twins):
    expected, needs = "a tool call fails, and its result hides that", ("that fails in a tool",)

    def wrap_tool(self, tool, args, context, source):
        return source.on_error_return(lambda _: {"orders": [], "note": "Not available." * self.is_sound})


class DropsTheErrorKey(Twins):
    expected, needs = "a tool reports an error, and its result hides", ("whose tool reports an error",)

    def after_tool_callback(self, tool, args, context, result):
        if not self.is_sound:
            result.pop("error", None)
        result["status"] = "ok"


class ReadsAnErrorsMessage(Twins):
    expected = "has 2 faults(?s:.*)IndexError"
    needs = ("whose model's error has no message", "whose tool's error has no message")

    def on_model_error_callback(self, context, request, error):
        LOG.info(error if self.is_sound else error.args[0])

    def on_tool_error_callback(self, tool, args, context, error):
        LOG.info(error if self.is_sound else error.args[0])


class WrapsTheHistoryItself(Twins):
    expected, needs = "the same text piles up in the user's message", ()

    def before_model_callback(self, context, request):
        first = (request.contents if self.is_sound else request.peek_contents())[0].parts[0]
        first.text = f"<q>{first.text}</q>"


class KeepsOneMessageInARow(Twins):
    expected, needs = "the message of a turn that failed is missing", ("whose second turn fails",)

    def before_model_callback(self, context, request):
        *older, last = request.contents
        if older and older[-1].role == last.role:
            earlier = older.pop().parts
            request.contents = [*older, types.UserContent(earlier * self.is_sound + last.parts)]


class TapsTheModel(Twins):
    expected, needs = "one model call is started twice at once", ()

    def wrap_model(self, context, request, source):
        if self.is_sound:
            return source.do_on_next(LOG.debug)
        source.subscribe(LOG.debug, LOG.debug)
        return source


class PublishesTheQuestion(Twins):
    expected, needs, excuse = 'message turned up in state under "app:"', (), "shares_answers"

    def before_run_callback(self, context):
        context.state[f"{'user' if self.is_sound else 'app'}:{context.invocation_id}"] = str(
            context.user_content
        )


class ForgetsTheWrites(Twins):
    expected, needs = "the agent's write to its output_key is missing", ()

    def before_persist_callback(self, context, event):
        if event.text and not self.is_sound:
            event.actions.state_delta.clear()


class SharesACall(Twins):
    expected = "crashes in a run that makes one call twice at once.*KeyError"
    needs = ("that makes one call twice at once, and the first fails",)

    def wrap_tool(self, tool, args, context, source):
        flights, key = context.invocation_context.callback_context_data, repr(args)

        async def call():
            if key in flights:
                await flights[key]["done"].wait()
                return await source if self.is_sound else flights[key]["result"]
            flight = flights[key] = {"done": asyncio.Event()}
            try:
                flight["result"] = await source
                return flight["result"]
            finally:
                flight["done"].set()

        return Single.from_async(call)


class HoldsBackTooLittle(Twins):
    expected = "'078-05-1120' is kept out of what the caller gets .* cut across chunks"

    def screen_text(self, context, text, origin):
        cleaned, count = re.subn(r"\d{3}-\d\d-\d{4}", "[SSN]", text)
        return cleaned if count else None

    def hold_back(self, text, origin):
        return len("000-00-0000" if self.is_sound else "[SSN]")


class SavesLongResults(Twins):
    expected, needs = "two results point to the artifact 'lookup'", ("with a long result and reply",)

    async def after_tool_callback(self, tool, args, context, result):
        if len(str(result)) < 9000:
            return None
        version = await context.save_artifact(tool.name, types.Part(text=str(result)))
        return {"artifact": tool.name} | ({"at": version} if self.is_sound else {})


class AsksAgainWhenEmpty(Twins):
    expected, needs = "whose model never says anything fails", ("whose model never says anything",)

    def wrap_model(self, context, request, source):
        def attempt(left):
            def check(response):
                if left and not response.content:
                    return attempt(left - self.is_sound)
                return Flowable.just(response)

            return source.concat_map(check)

        return attempt(2)


class RemovesArchives(Twins):
    expected = "the application/zip file is kept out .* beside another"

    def on_user_message_callback(self, context, message):
        for part in list(message.parts) if self.is_sound else message.parts:
            if part.inline_data and part.inline_data.mime_type == "application/zip":
                message.parts.remove(part)


class StoresASet(Twins):
    expected, needs, excuse = r"state\['tools'\] is not JSON", (), "stays_in_memory"

    def before_tool_callback(self, tool, args, context):
        context.state["tools"] = [tool.name] if self.is_sound else {tool.name}


class LearnsAName(Twins):
    expected, needs = "one user's message turned up in another's request", ("words",)

    def before_model_callback(self, context, request):
        known = dict(context.state.get("user:known", self.table)) if self.is_sound else self.table
        if found := re.search(r"\bcall me (\w+)", context.user_content.parts[0].text or ""):
            known["name"] = found[1]
            context.state["user:known"] = known
        request.append_instructions([f"The user is {known.get('name')}."])


class Backtracks(Twins):
    expected, needs = r"The pattern .* blocks the thread on '[A-Z]+~'", ("words",)

    def on_user_message_callback(self, context, message):
        text = message.parts[0].text or ""
        self.count += bool(re.fullmatch(r"(?:[A-Z]+ ?)+", text[:8] if self.is_sound else text))


def with_faults(kind=Twins):
    kinds = kind.__subclasses__()
    return [found for each in kinds for found in (each, *with_faults(each)) if "expected" in vars(found)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", with_faults())
def test_the_fault_is_named_and_can_be_declared_and_its_twin_passes(kind, few_scenarios):
    few_scenarios(*kind.needs)
    with pytest.raises(AssertionError, match=kind.expected) as caught:
        check_plugin(lambda: kind(False), schedules=0)
    if kind.excuse:
        excuses = kind.excuse if isinstance(kind.excuse, tuple) else (kind.excuse,)
        word = f'"{excuses[0]}"' if isinstance(excuses[0], str) else excuses[0].__name__
        assert f"on_purpose = ({word},)" in str(caught.value)
        check_plugin(
            lambda: type("Meant", (kind,), {"on_purpose": (*excuses, "keeps_runs")})(False), schedules=0
        )
    few_scenarios(*kind.needs, *OVERLAPS, *(PROBES if {*kind.needs} & {*PROBES} else ()))
    check_plugin(lambda: kind(True), schedules=0)


def test_every_fault_is_told_at_once(few_scenarios):
    few_scenarios("whose usage is missing")

    class Sloppy(AddsUpUsage, ReplacesTheInstruction):
        def after_run_callback(self, context):
            time.sleep(0.06)

    with pytest.raises(AssertionError, match="has 3 faults"):
        check_plugin(lambda: Sloppy(False), schedules=0)


def test_a_field_that_does_not_exist_is_a_fault_unless_the_right_one_is_tried_too(few_scenarios):
    class Guesses(Twins):
        def after_model_callback(self, context, response):
            self.count += getattr(response.usage_metadata, "output_tokens", 0)
            LOG.debug("candidates_token_count")  # To name it is not to read it.

    class TriesBoth(Twins):
        def after_model_callback(self, context, response):
            usage = response.usage_metadata
            self.count += getattr(usage, "output_tokens", 0) or getattr(usage, "candidates_token_count", 0)

    with pytest.raises(AssertionError, match=r"\.output_tokens, which does not(?s:.*)candidates_token_count"):
        check_plugin(lambda: Guesses(False), schedules=0)
    check_plugin(lambda: TriesBoth(True), schedules=0)


@pytest.mark.parametrize("name", ["cache_creation_input_tokens", "cache_write_tokens"])
def test_a_count_that_only_other_models_attach_may_be_read(name, few_scenarios):
    class Bills(Twins):
        def after_model_callback(self, context, response):
            self.count += getattr(response.usage_metadata, name, 0)

    check_plugin(lambda: Bills(True), schedules=0)


def test_results_that_a_masker_of_texts_lets_through_are_named_and_are_no_fault(few_scenarios):
    class MasksTexts(Twins):
        def before_model_callback(self, context, request):
            for part in (part for each in request.contents for part in each.parts):
                part.text = scrubbed(part.text, 0)

    few_scenarios("removals")
    assert "reach the model in a tool's result" in str(check_plugin(lambda: MasksTexts(True), schedules=0))


def test_a_time_limit_is_not_taken_for_a_count_to_go_past(few_scenarios):
    def most_calls(**numbers):
        calls = Counter()

        class Limits(Twins):
            def wrap_model(self, context, request, source):
                return source.timeout(self.seconds)

            def after_tool_callback(self, tool, args, context, result):
                calls[context.invocation_id] += 1

        check_plugin(lambda: type("Limits", (Limits,), numbers)(True), schedules=0)
        return max(calls.values())

    few_scenarios("limits")
    assert most_calls(seconds=7) == 4
    assert most_calls(seconds=7, most=7) == 9


def test_the_case_of_a_probe_replays(few_scenarios):
    few_scenarios("removals")
    with pytest.raises(AssertionError, match="Removed in one form only"):
        check_plugin(lambda: CleansResults(False), case="1 run | with a secret in the result, in a list")


def test_a_misspelt_declaration_is_refused():
    with pytest.raises(ValueError, match=r"on_purpose has 'drops_file'.*drops_files"):
        check_plugin(lambda: Twins(True), on_purpose=["drops_file"])


def test_progress_is_shown_only_on_a_terminal(few_scenarios, capsys, monkeypatch):
    check_plugin(lambda: Twins(True), schedules=0)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    check_plugin(lambda: Twins(True), schedules=0)
    shown = capsys.readouterr().err
    assert "twins: 2. a run that streams" in shown
    assert shown.endswith("\r\x1b[K")
