"""More ports of Watch.java. A search draws on all of a module, so these have their own."""

import json

from rxadk import BasePlugin, java


class Keeper(BasePlugin):
    async def before_agent_callback(self, agent, context):
        try:
            if plan := await context.load_artifact("plan"):
                context.state["plan"] = plan.text
        except Exception:
            self.on_loss(context)

    def on_loss(self, context):
        context.state["lost"] = True

    def after_run_callback(self, run):
        return None if run.memory_service is None else run.memory_service.add_session_to_memory(run.session)


class Asker(BasePlugin):
    def __init__(self, name, setup):
        super().__init__(name)
        self.notes = setup["notes"]

    def before_tool_callback(self, tool, args, context):
        self.notes.save("no id" if context.function_call_id is None else context.function_call_id)
        if context.tool_confirmation is not None and self.is_refusal(context.tool_confirmation):
            return {"refused": True}
        return None

    def is_refusal(self, answer):
        return not answer.confirmed


class Scorer(BasePlugin):
    def on_user_message_callback(self, run, message):
        try:
            score = json.JSONDecoder().raw_decode(java.text(message).lstrip(" \t\r\n"))[0]["score"]
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        return message if type(score) in (int, float) and self.is_high(score) else None

    def is_high(self, score):
        return score > 0.75
