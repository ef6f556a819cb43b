"""No runtime at all: a bare loop that builds the same requests, responses and events, and calls no hook."""

from google.genai import types

from benchmarks.work import ANSWER, INSTRUCTION, QUESTION, look_up_order, repeated, reply_to, said, tally
from rxadk import Event, LlmRequest, LlmResponse


async def ask():
    events = [Event(author="user", content=said("user", QUESTION))]
    while events[-1].text != ANSWER:
        config = types.GenerateContentConfig(system_instruction=INSTRUCTION)
        request = LlmRequest(contents=[event.content for event in events], config=config)
        response = LlmResponse(content=reply_to(request.contents))
        events.append(Event(author="clerk", content=response.content))
        for call in response.get_function_calls():
            result = types.Part.from_function_response(
                name=call.name, response=await look_up_order(**call.args)
            )
            events.append(Event(author="clerk", content=types.Content(role="user", parts=[result])))
    tally.update({"events": len(events) - 1, "answers": 1})


class Side:
    async def turn(self, times=500):
        return await repeated(ask, times)
