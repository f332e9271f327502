// The chat box, a streaming client of /v1/chat/completions.

import { call, chunks } from "./api.js";
import { $, count, el, whole } from "./dom.js";

let history = [];
let answering; // aborts the answer in progress

export function offerChat(model) {
  const otherWork = { embedding: "makes embeddings", reranking: "reranks documents" }[model.kind];
  $("prompt").disabled = Boolean(otherWork);
  $("send").disabled = Boolean(otherWork) && !answering;
  $("log").dataset.hint = otherWork ? `This model ${otherWork}, and does not chat.`
    : model.state === "ready" ? "Ask the model something." : "The model loads with the first message.";
}

async function ask(text) {
  const turns = history, question = { role: "user", content: text };
  const view = new AnswerView();
  $("log").append(el("div", "message user", text), view.root);
  $("log").scrollTop = $("log").scrollHeight;
  answering = new AbortController();
  $("send").textContent = "Stop";
  try {
    const body = { model: $("model").value, messages: [...turns, question], stream: true, stream_options: { include_usage: true } };
    for await (const chunk of chunks(await call("v1/chat/completions", { body, signal: answering.signal }))) following(() => view.add(chunk));
  } catch (error) {
    following(() => view.root.append(error.name === "AbortError" ? el("p", "muted", "Stopped.") : el("p", "error", error.message)));
  }
  if (view.text.textContent) turns.push(question, { role: "assistant", content: view.text.textContent });
  view.root.ariaBusy = "false";
  answering = undefined;
  $("send").textContent = "Send";
}

// following keeps the end of the log in view through a change, unless the reader has scrolled up.
function following(change) {
  const log = $("log"), atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

class AnswerView {
  reasoning = el("details", "", el("summary", "", "Reasoning"));
  text = el("p", "text");
  root = el("div", "message assistant", this.reasoning, this.text);
  asked = performance.now();

  constructor() {
    this.reasoning.hidden = true;
    this.root.ariaBusy = "true";
  }

  add({ choices: [choice], usage }) {
    const { content, reasoning_content: reasoning } = choice?.delta ?? {};
    if (content || reasoning) this.began ??= performance.now();
    if (content) this.text.append(content);
    if (reasoning) {
      this.reasoning.append(reasoning);
      this.reasoning.hidden = false;
    }
    if (choice?.finish_reason === "length") this.root.append(el("p", "muted", "The context is full: clear the chat to go on."));
    if (usage) this.root.append(el("p", "muted figures", this.figures(usage)));
  }

  figures({ completion_tokens: tokens, prompt_tokens: prompt, prompt_tokens_details: { cached_tokens: cached } }) {
    const facts = [count(tokens, "token")];
    if (this.began && tokens > 1) facts[0] += ` at ${whole(((tokens - 1) * 1000) / Math.max(performance.now() - this.began, 1))}/s`;
    if (this.began) facts.push(`first in ${whole(this.began - this.asked)} ms`);
    if (cached) facts.push(`${whole(cached)} of ${whole(prompt)} cached`);
    return facts.join(" · ");
  }
}

$("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = $("prompt").value.trim();
  if (answering) {
    answering.abort();
  } else if (text) {
    $("prompt").value = "";
    ask(text);
  }
});

$("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) $("ask").requestSubmit();
});

$("clear").addEventListener("click", () => {
  answering?.abort();
  history = [];
  $("log").replaceChildren();
});
