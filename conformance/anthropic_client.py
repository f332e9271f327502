"""Runs Anthropic's own client against weft: anthropic_client.py BASE_URL KEY MODEL."""

import sys

import anthropic
import openai
import pydantic

url, key, model = sys.argv[1:]
# The client then also holds each response against its types.
client = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0, _strict_response_validation=True)
completions = openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0).chat.completions

SYSTEM = "Answer in one sentence."
WEATHER = {
    "name": "weather",
    "description": "Tells the weather in a city.",
    "input_schema": {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]},
}


class Capital(pydantic.BaseModel):
    capital: str
    in_europe: bool


def ask(text):
    # The client no longer has a parameter for the temperature.
    return {"model": model, "max_tokens": 40, "extra_body": {"temperature": 0}, "messages": [{"role": "user", "content": text}]}


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_creation_input_tokens + message.usage.cache_read_input_tokens


def both(**question):
    """Returns the streamed message, having checked that the whole one is the same."""
    whole = client.messages.create(**question)
    with client.messages.stream(**question) as stream:
        streamed = stream.get_final_message()

    def essence(m):
        blocks = [b.text if b.type == "text" else (b.name, b.input) for b in m.content]
        return blocks, m.stop_reason, m.stop_sequence, prompt_tokens(m), m.usage.output_tokens

    assert essence(whole) == essence(streamed), (whole, streamed)
    return streamed


def models():
    (listed,) = client.models.list()
    assert listed.id == model and listed.max_input_tokens > 0 and client.models.retrieve(model).id == model, listed
    return listed.id


def same_text_as_chat_completions():
    question = ask("What is the capital of France?")
    message = both(**question, system=[{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}])
    count = client.messages.count_tokens(model=model, system=SYSTEM, messages=question["messages"])
    chat = completions.create(**question | {"messages": [{"role": "system", "content": SYSTEM}, *question["messages"]]})
    text = message.content[0].text
    assert "Paris" in text and text == chat.choices[0].message.content and message.stop_reason == "end_turn", (message, chat)
    assert prompt_tokens(message) == count.input_tokens == chat.usage.prompt_tokens, (message, count, chat)
    return text


def round_of_tool_calls():
    question = ask("What is the weather in Oslo?") | {"tools": [WEATHER]}
    first = both(**question, tool_choice={"type": "any", "disable_parallel_tool_use": True})
    (call,) = first.content
    assert first.stop_reason == "tool_use" and (call.name, call.input) == ("weather", {"city": "Oslo"}), first
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Snow, -4 degrees."}
    question["messages"] += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    after = both(**question, tool_choice={"type": "none"})
    assert after.content[0].text and after.usage.cache_read_input_tokens > 0, after
    return call.input, after.content[0].text


def continued_to_a_stop_sequence():
    question = ask("Count to ten.")
    question["messages"].append({"role": "assistant", "content": "1, 2, 3,"})
    message = both(**question, stop_sequences=[", 6"])
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (" 4, 5", "stop_sequence", ", 6"), message
    return message.content[0].text


def schema():
    parsed = client.messages.parse(**ask("What is the capital of France? Answer in JSON."), output_format=Capital).parsed_output
    assert "Paris" in parsed.capital, parsed
    return parsed


def errors():
    try:
        client.with_options(api_key="wrong").messages.create(**ask("Hello"))
    except anthropic.AuthenticationError as e:
        assert e.body["error"]["type"] == "authentication_error", e
    else:
        raise AssertionError("a wrong key was accepted")
    try:
        client.beta.messages.create(**ask("1 " * 9000))
    except anthropic.BadRequestError as e:
        assert e.body["error"]["message"].startswith("prompt is too long: "), e
        return e.body["error"]["message"]
    raise AssertionError("a prompt past the context was accepted")


print("anthropic", anthropic.__version__)
for check in (models, same_text_as_chat_completions, round_of_tool_calls, schema, errors, continued_to_a_stop_sequence):
    print(f"{check.__name__}: {check()!r}", flush=True)
