"""Runs OpenAI's own client against weft's Responses API: responses_client.py BASE_URL KEY MODEL."""

import sys
from typing import Literal

import openai
import pydantic

url, key, model = sys.argv[1:]
# The strict client checks every response and event against the types of OpenAI's specification.
client = openai.OpenAI(base_url=url, api_key=key, max_retries=0, _strict_response_validation=True)
greedy = {"model": model, "temperature": 0, "max_output_tokens": 100}


def both_ways(**request):
    """Returns a whole response, having checked that a stream gives the same."""
    whole = client.responses.parse(**greedy | request)
    with client.responses.stream(**greedy | request) as stream:
        events = list(stream)
        assert events[-1].type == "response.completed", events[-1]
        streamed = stream.get_final_response()
    assert [e.sequence_number for e in events] == list(range(len(events))), events
    deltas = "".join(e.delta for e in events if e.type.endswith(".delta"))
    for response in (whole, streamed):
        written = "".join(getattr(item, "arguments", None) or getattr(item, "input", None) or item.content[0].text for item in response.output)
        assert written == deltas and response.usage.total_tokens == whole.usage.total_tokens, (response, deltas)
    return whole


def chat(*messages):
    return client.chat.completions.create(model=model, temperature=0, max_completion_tokens=100, messages=[{"role": r, "content": c} for r, c in messages])


def refusal(kind, call):
    try:
        call()
    except kind as e:
        return e
    raise AssertionError(f"there was no {kind.__name__}")


class Weather(pydantic.BaseModel):
    """Tells the weather in a city."""

    city: Literal["Oslo", "Lima"]


class Capital(pydantic.BaseModel):
    capital: str
    in_europe: bool


def same_text():
    request = {"instructions": "You are a helpful assistant.", "input": "What is the capital of France?"}
    got, want = both_ways(**request), chat(("system", request["instructions"]), ("user", request["input"]))
    assert "Paris" in got.output_text and got.output_text == want.choices[0].message.content, (got, want)
    assert got.usage.output_tokens == want.usage.completion_tokens, (got, want)
    assert got.usage.input_tokens == want.usage.prompt_tokens == client.responses.input_tokens.count(model=model, **request).input_tokens, (got, want)
    return got.output_text


def stored():
    question, more = "What is the capital of France?", "And of Italy?"
    first = client.responses.create(**greedy, input=question, metadata={"topic": "capitals"})
    second = both_ways(input=more, previous_response_id=first.id)
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens, second
    assert second.output_text == chat(("user", question), ("assistant", first.output_text), ("user", more)).choices[0].message.content, second
    assert client.responses.retrieve(first.id) == first
    client.responses.delete(first.id)
    refusal(openai.NotFoundError, lambda: client.responses.retrieve(first.id))
    gone = refusal(openai.BadRequestError, lambda: client.responses.create(**greedy, input=more, previous_response_id=first.id))
    assert gone.code == "previous_response_not_found", gone
    return second.output_text


def tool_call():
    question, tools = [{"role": "user", "content": "What is the weather in Oslo?"}], [openai.pydantic_function_tool(Weather), {"type": "web_search"}]
    first = both_ways(input=question, tools=tools, tool_choice="required", parallel_tool_calls=False)
    (call,) = first.output
    assert call.parsed_arguments == Weather(city="Oslo") and [t.type for t in first.tools] == ["function"], first
    result = [{"type": "function_call_output", "call_id": call.call_id, "output": "Snow, -4 degrees."}]
    after = both_ways(input=question + first.output + result, tools=tools, tool_choice="none", store=False)
    chained = both_ways(input=result, previous_response_id=first.id, tools=tools, tool_choice="none")
    assert after.output_text and after.output_text == chained.output_text, (after, chained)
    return call.arguments, after.output_text


def custom_tool():
    tools = [{"type": "custom", "name": "say", "description": "Says a word aloud."}]
    (call,) = both_ways(input="Say hello.", tools=tools, tool_choice={"type": "custom", "name": "say"}).output
    assert call.type == "custom_tool_call" and call.input, call
    return call.input


def schema():
    parsed = both_ways(input="What is the capital of France? Answer in JSON.", text_format=Capital).output_parsed
    assert "Paris" in parsed.capital, parsed
    return parsed


def incomplete():
    *_, last = client.responses.create(**greedy | {"max_output_tokens": 3}, input="Tell a story.", top_logprobs=2, stream=True)
    assert last.type == "response.incomplete" and last.response.incomplete_details.reason == "max_output_tokens", last
    assert [len(token.top_logprobs) for token in last.response.output[0].content[0].logprobs] == [2, 2, 2], last
    return last.response.output_text


def too_long():
    request = greedy | {"input": "word " * 20_000}
    whole = refusal(openai.BadRequestError, lambda: client.responses.create(**request))
    streamed = refusal(openai.APIError, lambda: list(client.responses.create(**request, stream=True)))
    assert whole.code == streamed.code == "context_length_exceeded" and whole.param == "input", (whole, streamed)
    return streamed.message


print("openai", openai.__version__)
for check in (same_text, stored, tool_call, custom_tool, schema, incomplete, too_long):
    print(f"{check.__name__}: {check()!r}", flush=True)
