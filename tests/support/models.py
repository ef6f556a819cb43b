"""Short ways to call a model, alone or in a run."""

from google.genai import types

from rxadk import InMemoryRunner, LlmAgent, LlmRequest, RunConfig, StreamingMode


def request(message="hi", **config):
    contents = [types.UserContent(message)] if isinstance(message, str) else message
    return LlmRequest(contents=contents, config=types.GenerateContentConfig(**config))


async def ask(model, llm_request=None, *, stream=False):
    try:
        return await model.generate_content(llm_request or request(), stream).to_list()
    finally:
        await model.close()


def runner_for(model, *plugins, **agent):
    return InMemoryRunner(LlmAgent("a", model=model, **agent), plugins=plugins, auto_create_session=True)


def turn(runner, message="hi", *, stream=False, session="s"):
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    return runner.run_async(user_id="u", session_id=session, new_message=message, run_config=config)


def calling(name, id=None, **args):
    return types.Part(function_call=types.FunctionCall(id=id, name=name, args=args))


def result(name, id=None, **response):
    return types.Part(function_response=types.FunctionResponse(id=id, name=name, response=response))
