"""Runs OpenAI's own client against weft: openai_client.py BASE_URL KEY CHAT_MODEL EMBEDDING_MODEL."""

import sys
from typing import Literal

import openai
import pydantic

url, key, model, embedder = sys.argv[1:]
client = openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def ask(text):
    return {"model": model, "temperature": 0, "max_completion_tokens": 100, "messages": [{"role": "user", "content": text}]}


class Weather(pydantic.BaseModel):
    """Tells the weather in a city."""

    city: Literal["Oslo", "Lima"]


class Capital(pydantic.BaseModel):
    capital: str
    in_europe: bool


def models():
    ids = [m.id for m in client.models.list()]
    assert ids == [model, embedder] and client.models.retrieve(model).id == model, ids
    return ids


def chat_and_stream():
    question = ask("What is the capital of France?")
    whole = client.chat.completions.create(**question)
    with client.chat.completions.stream(**question, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    text = whole.choices[0].message.content
    assert "Paris" in text and whole.choices[0].finish_reason == "stop", whole
    assert streamed.choices[0].message.content == text and streamed.usage.total_tokens == whole.usage.total_tokens, streamed
    return text


def completion():
    text = client.completions.create(model=model, prompt="1, 2, 3,", temperature=0, stop=", 6").choices[0].text
    assert text == " 4, 5", text
    return text


def tool_call():
    question = ask("What is the weather in Oslo?") | {"tools": [openai.pydantic_function_tool(Weather)]}
    with client.chat.completions.stream(**question, tool_choice="required", parallel_tool_calls=False) as stream:
        choice = stream.get_final_completion().choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls" and call.function.parsed_arguments == Weather(city="Oslo"), choice
    question["messages"] += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Snow, -4 degrees."}]
    after = client.chat.completions.create(**question, tool_choice="none")
    assert after.choices[0].message.content, after
    return call.function.arguments, after.choices[0].message.content


def schema():
    parsed = client.chat.completions.parse(**ask("What is the capital of France? Answer in JSON."), response_format=Capital).choices[0].message.parsed
    assert "Paris" in parsed.capital, parsed
    return parsed


def embeddings():
    texts = ["A cat sleeps on the sofa.", "The kitten is napping on a couch.", "Interest rates rose in March."]
    cat, kitten, rates = (d.embedding for d in client.embeddings.create(model=embedder, input=texts).data)
    near, far = (sum(a * b for a, b in zip(cat, other)) for other in (kitten, rates))
    assert len(cat) == 384 and near > 0.5 and far < 0.2, (near, far)
    return near, far


def error():
    try:
        client.chat.completions.create(**ask("Hello"), n=-1)
    except openai.BadRequestError as e:
        assert e.param == "n", e
        return e.body["message"]
    raise AssertionError("n=-1 was accepted")


print("openai", openai.__version__)
for check in (models, chat_and_stream, completion, tool_call, schema, embeddings, error):
    print(f"{check.__name__}: {check()!r}", flush=True)
