"""Runs ollama's own client against weft: ollama_client.py URL KEY. The server has the models chat and embed."""

import sys
from importlib.metadata import version

import ollama
import openai
import pydantic

url, key = sys.argv[1:]
client = ollama.Client(host=url, headers={"Authorization": f"Bearer {key}"})
other = openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0)
GREEDY = {"temperature": 0, "num_predict": 60, "num_ctx": 32768}


def user(text):
    return {"role": "user", "content": text}


def same_text():
    question = "What is the capital of France?"
    want = other.chat.completions.create(model="chat", messages=[user(question)], temperature=0, max_tokens=60)
    text = want.choices[0].message.content
    whole = client.chat("chat", [user(question)], options=GREEDY)
    parts = list(client.chat("chat", [user(question)], options=GREEDY, stream=True))
    assert "Paris" in text and whole.message.content == text == "".join(p.message.content for p in parts), (text, whole, parts)
    for last in whole, parts[-1]:
        assert (last.done_reason, last.prompt_eval_count, last.eval_count) == ("stop", want.usage.prompt_tokens, want.usage.completion_tokens), last
    assert client.generate("chat", question, options=GREEDY).response == text
    assert "".join(p.response for p in client.generate("chat", question, options=GREEDY, stream=True)) == text
    return text


def raw():
    text = client.generate("chat", "1, 2, 3,", raw=True, options=GREEDY | {"stop": [", 6"]}).response
    assert text == " 4, 5", text
    return text


def weather(city: str) -> str:
    """Tells the weather in a city.

    Args:
      city: The city's name.
    """
    return {"Lima": "Fog.", "Rome": "Sun.", "Oslo": "Snow."}[city]


def tool_round():
    # This API cannot require a call, and so small a model makes one only after examples.
    messages = []
    for city in "Lima", "Rome":
        messages += [
            user(f"What is the weather in {city}?"),
            {"role": "assistant", "tool_calls": [{"function": {"name": "weather", "arguments": {"city": city}}}]},
            {"role": "tool", "tool_name": "weather", "content": weather(city)},
            {"role": "assistant", "content": f"In {city}: {weather(city)}"},
        ]
    messages.append(user("What is the weather in Oslo?"))
    whole = client.chat("chat", messages, tools=[weather], options=GREEDY)
    streamed = [call for p in client.chat("chat", messages, tools=[weather], options=GREEDY, stream=True) for call in p.message.tool_calls or []]
    assert whole.message.tool_calls == streamed and len(streamed) == 1, (whole, streamed)
    call = streamed[0].function
    assert (call.name, call.arguments) == ("weather", {"city": "Oslo"}), call
    messages += [whole.message, {"role": "tool", "tool_name": call.name, "content": weather(**call.arguments)}]
    after = client.chat("chat", messages, tools=[weather], options=GREEDY)
    assert "snow" in after.message.content.lower() and not after.message.tool_calls, after
    return call, after.message.content


class Capital(pydantic.BaseModel):
    capital: str


def schema():
    answer = client.chat("chat", [user("What is the capital of France? Answer in JSON.")], format=Capital.model_json_schema(), options=GREEDY)
    parsed = Capital.model_validate_json(answer.message.content)
    assert "Paris" in parsed.capital, parsed
    return parsed


def embeddings():
    text = "A cat sleeps on the sofa."
    want = other.embeddings.create(model="embed", input=text, encoding_format="float").data[0].embedding
    assert client.embed("embed", [text]).embeddings == [want] and client.embeddings("embed", text).embedding == want
    context = client.show("embed").modelinfo["bert.context_length"]
    assert client.embed("embed", text * 200).prompt_eval_count == context
    return context


def models():
    listed, shown = client.list().models, client.show("chat")
    assert [m.model for m in listed] == ["chat:latest", "embed:latest"] and listed[0].details.parameter_size == "134.5M", listed
    assert shown.capabilities == ["completion", "tools"] and shown.modelinfo["llama.context_length"] == 8192, shown
    assert client.generate("embed", keep_alive=0).done_reason == "unload" and [m.model for m in client.ps().models] == ["chat:latest"]
    return shown.details


def errors():
    said = []
    for ask in (lambda: client.pull("llama3"), lambda: list(client.chat("chat", [user("Hello")], options={"mirostat": 2}, stream=True))):
        try:
            ask()
        except ollama.ResponseError as e:
            said.append((e.status_code, e.error))
    assert [status for status, _ in said] == [400, 400] and said[1][1].startswith("options.mirostat"), said
    return said


print("ollama", version("ollama"))
for check in (same_text, raw, tool_round, schema, embeddings, models, errors):
    print(f"{check.__name__}: {check()!r}", flush=True)
