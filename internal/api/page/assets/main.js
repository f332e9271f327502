// Starts the page, polls /status and hands it to the parts of the page.

import { call, hasKey, setKey } from "./api.js";
import { openChat, showChatSoon } from "./chat.js";
import { showCluster } from "./cluster.js";
import { $, setText } from "./dom.js";
import { showEvents } from "./events.js";
import { offerModels, reportOutage } from "./models.js";
import { showRates } from "./rates.js";
import { loadChats, onChange, save, trouble } from "./store.js";

const pollMs = 1000, patienceMs = 10000;

function askForKey() {
  reportOutage("locked");
  $("app").hidden = true;
  $("login").hidden = false;
  setText($("login-note"), hasKey() ? "That key is wrong." : "This server needs its API key.");
  $("key").focus();
}

function showStatus(status) {
  offerModels(status);
  showRates(status);
  showCluster(status);
  showEvents(status);
}

// poll goes on while the server is away, when the chats can still be read.
async function poll() {
  if (document.hidden) return document.addEventListener("visibilitychange", poll, { once: true });
  const reply = await call("status", { signal: AbortSignal.timeout(patienceMs) }).then((response) => response.json()).catch((error) => error);
  if (reply.status === 401) return askForKey();
  setTimeout(poll, pollMs);
  const failed = reply instanceof Error, isFirst = $("app").hidden;
  $("app").hidden = false;
  $("stale").hidden = !failed;
  if (failed) reportOutage("offline", reply.status ? reply.message : "The server does not answer. Your chats are still here.");
  else showStatus(reply);
  showChatSoon();
  if (isFirst) requestAnimationFrame(() => $("prompt").focus());
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey($("key").value.trim(), $("remember").checked);
  $("key").value = "";
  $("login").hidden = true;
  poll();
});

onChange(() => {
  setText($("store-trouble-text"), trouble());
  $("store-trouble").hidden = !trouble();
});
$("save-again").addEventListener("click", save);
$("endpoint").textContent = `OpenAI base URL: ${new URL("v1", location.href)}`;

await loadChats();
await openChat();
poll();
