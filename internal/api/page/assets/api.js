// Calls to the server. The key is kept for as long as the tab is open.

export const hasKey = () => sessionStorage.getItem("key") !== null;

export const setKey = (key) => sessionStorage.setItem("key", key);

// call returns a successful response, or throws an error with the server's message and status.
export async function call(path, { body, signal }) {
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem("key")}` } : {};
  const post = body && { method: "POST", body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  const response = await fetch(path, { headers, signal, ...post });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw Object.assign(new Error(failure?.error?.message ?? `The server answered ${response.status}.`), { status: response.status });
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
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
