// Polls /status and hands it to the parts of the page.

import { call, hasKey, setKey } from "./api.js";
import { offerChat } from "./chat.js";
import { showCluster } from "./cluster.js";
import { $, setText } from "./dom.js";
import { showRates } from "./rates.js";

const pollMs = 1000, patienceMs = 10000;
let status;

function showState(state) {
  setText($("state"), state);
  $("state").dataset.state = state;
  $("main").classList.toggle("stale", state === "offline");
}

function showModel() {
  const select = $("model"), ids = status.models.map((model) => model.id);
  if (ids.length !== select.length || ids.some((id, i) => id !== select.options[i].value)) {
    select.replaceChildren(...ids.map((id) => new Option(id, id)));
  }
  const model = status.models[select.selectedIndex];
  showState(model.error && model.state === "unloaded" ? "failed" : model.state);
  showCluster(status, model);
  offerChat(model);
}

function askForKey() {
  showState("locked");
  $("main").hidden = $("model").hidden = true;
  $("login").hidden = false;
  setText($("login-note"), hasKey() ? "That key is wrong." : "This server needs its API key. Only this tab keeps it.");
  $("key").focus();
}

async function poll() {
  try {
    if (!document.hidden) {
      status = await (await call("status", { signal: AbortSignal.timeout(patienceMs) })).json();
      $("main").hidden = $("model").hidden = false;
      showRates(status);
      showModel();
    }
  } catch (error) {
    if (error.status === 401) return askForKey();
    showState("offline");
    $("main").hidden = $("failure").hidden = false;
    setText($("failure"), error.status ? error.message : "The server does not answer.");
  }
  setTimeout(poll, pollMs);
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey($("key").value.trim());
  $("key").value = "";
  $("login").hidden = true;
  poll();
});

$("model").addEventListener("change", showModel);
$("endpoint").textContent = `OpenAI base URL: ${new URL("v1", location.href)}`;
poll();
