// Calls to the server, with its key if it wants one.

import { browserPrefs, tabPrefs } from "./prefs.js";

const key = () => tabPrefs.get("key") ?? browserPrefs.get("key");

export const hasKey = () => key() !== undefined;

// setKey keeps a key for this tab, or for the browser. With no arguments it forgets the key.
export function setKey(value, remember) {
  tabPrefs.set("key", remember ? undefined : value);
  browserPrefs.set("key", remember ? value : undefined);
}

// call returns a successful response, or throws an error with the server's message, status and code.
export async function call(path, { body, signal }) {
  const headers = hasKey() ? { Authorization: `Bearer ${key()}` } : {};
  const post = body && { method: "POST", body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  const response = await fetch(path, { headers, signal, ...post });
  if (response.ok) return response;
  const { message, code } = (await response.json().catch(() => null))?.error ?? {};
  throw Object.assign(new Error(message ?? `The server answered ${response.status}.`), { status: response.status, code });
}

// chunks yields the objects of a stream of server-sent events.
export async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended before the answer did.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((l) => l.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw Object.assign(new Error(chunk.error.message), { code: chunk.error.code });
      yield chunk;
    }
  }
}
