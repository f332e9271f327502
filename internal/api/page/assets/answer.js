// Asks the server for an answer, and stores it as it comes.
//
// An answer has {model, reasoning, figures, touched} beside its text, and at last an `end`:
// "stop", "length", "context", "stopped", "interrupted", or "failed" with an `error`.

import { call, chunks } from "./api.js";
import { samplingOf } from "./settings.js";
import { chats, messagesOf, newID, onChange, putMessage } from "./store.js";
import { ancestry } from "./thread.js";

// An answer in progress is stored at least this often, so other tabs can tell it from one whose tab crashed.
const heartbeatMs = 1000, silenceMs = 5000;

const running = new Map(); // by chat: {id, end}

export const isAnswering = (chat) => running.has(chat);

export const stopAnswer = (chat) => running.get(chat)?.end({ end: "stopped" });

export const interruptAnswers = () => running.forEach(({ end }) => end({ end: "interrupted" }));

// endOf is undefined while this tab or another is writing the answer.
export function endOf(answer) {
  const inProgress = running.get(answer.chat)?.id === answer.id || Date.now() - answer.touched < silenceMs;
  return answer.end ?? (inProgress ? undefined : "interrupted");
}

// startAnswer replies to a question, or goes on from the text of an earlier answer to it.
// It returns the new answer's id, and a promise of the whole of it.
export function startAnswer(question, model, { text = "", reasoning = "" } = {}) {
  const { chat } = question, abort = new AbortController(), { promise, resolve } = Promise.withResolvers();
  let answer = { id: newID(), chat, parent: question.id, role: "assistant", created: Date.now(), model: model.id, text, reasoning };
  const update = (fields) => {
    if (answer.end) return;
    answer = { ...answer, ...fields, touched: Date.now() };
    putMessage(answer, !answer.end);
  };
  const heartbeat = setInterval(update, heartbeatMs);
  const end = (fields) => {
    if (answer.end) return;
    running.delete(chat);
    clearInterval(heartbeat);
    abort.abort();
    update(fields);
    resolve(answer);
  };
  running.set(chat, { id: answer.id, end });
  const body = request(chats.get(chat), ancestry(messagesOf(chat), question.id), model, answer);
  update();
  read(body, abort.signal, (more) => update({ text: answer.text + more.text, reasoning: answer.reasoning + more.reasoning }))
    .then(end, (error) => end({ end: "failed", error: explain(error) }));
  return { id: answer.id, whole: promise };
}

function request(chat, history, model, begun) {
  const turns = [];
  for (const { role, text, reasoning, images = [] } of [...history, begun]) {
    const parts = (model.reads_images ? images : []).map((url) => ({ type: "image_url", image_url: { url } }));
    if (text) parts.push({ type: "text", text });
    if (!parts.length) continue;
    // Many templates insist that roles alternate, which an answer that failed would break.
    if (turns.at(-1)?.role === role) turns.at(-1).content.push(...parts);
    else turns.push({ role, content: parts, reasoning_content: reasoning || undefined });
  }
  if (chat.system) turns.unshift({ role: "system", content: chat.system });
  return {
    ...samplingOf(chat), model: model.id, messages: turns, stream: true, stream_options: { include_usage: true },
    ...(begun.text && { continue_final_message: true, add_generation_prompt: false }),
  };
}

// read passes on each piece, and returns the answer's last fields.
async function read(body, signal, add) {
  const asked = performance.now();
  let first, finish, usage;
  for await (const chunk of chunks(await call("v1/chat/completions", { body, signal }))) {
    const [choice] = chunk.choices, more = { text: choice?.delta?.content ?? "", reasoning: choice?.delta?.reasoning_content ?? "" };
    if (more.text || more.reasoning) {
      first ??= performance.now();
      add(more);
    }
    finish = choice?.finish_reason ?? finish;
    usage = chunk.usage ?? usage;
  }
  const figures = {
    tokens: usage.completion_tokens, prompt: usage.prompt_tokens, cached: usage.prompt_tokens_details?.cached_tokens,
    waitMs: first && first - asked, writeMs: first && performance.now() - first,
  };
  if (finish !== "length") return { end: "stop", figures };
  return { end: figures.tokens >= body.max_tokens ? "length" : "context", figures };
}

function explain(error) {
  if (error instanceof TypeError) return "The connection to the server was lost.";
  if (error.code === "context_length_exceeded") return `This chat is too long for the model: start a new one, or edit an earlier message. (${error.message})`;
  return error.message;
}

// An answer ends with its chat, whichever tab deletes that.
onChange(() => running.forEach((_, chat) => chats.has(chat) || stopAnswer(chat)));
