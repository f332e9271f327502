// The choice of a model to chat with, and what is said of a model's state.

import { $, morphChildren, setText, showText } from "./dom.js";
import { shortName } from "./format.js";
import { browserPrefs } from "./prefs.js";

let offered = [], outage = "connecting", outageText = "", workers = 0, wanted;

// A model that has not been downloaded may have no kind yet.
const chats = (model) => (model.kind ?? "generation") === "generation";

// chosenModel is undefined if the server has no model that chats, or has not answered yet.
export const chosenModel = () => [wanted, browserPrefs.get("model")].map((id) => offered.find((model) => model.id === id)).find(Boolean) ?? offered[0];

export const isOffline = () => Boolean(outage);

export function preferModel(id) {
  wanted = id;
  show();
}

export function offerModels(status) {
  [offered, workers, outage, outageText] = [status.models.filter(chats), status.workers.length, "", ""];
  show();
}

// reportOutage replaces the model's state, which is unknown while /status cannot be read.
export function reportOutage(state, text) {
  [outage, outageText] = [state, text];
  show();
}

export function stateOf(model, workerCount) {
  if (!workerCount) return "no workers";
  if (model.state !== "unloaded") return model.state;
  return model.error ? "failed" : "not loaded";
}

const lostWorkersOf = (parts = []) => new Intl.ListFormat("en").format(new Set(parts.filter((part) => part.lost).map((part) => part.worker)));

// troubleOf says what is wrong with a model, and what happens next.
export function troubleOf(model, workerCount) {
  if (!workerCount) return "No worker is left. Start one, and the next request loads the model there.";
  const lost = lostWorkersOf(model.parts), lostEncoder = lostWorkersOf(model.encoder_parts);
  const cause = lost && `The part of the model on ${lost} was lost. `;
  if (model.state === "interrupted") return `${cause}The next request places the model again, on the workers that are connected.`;
  if (model.state === "recovering") return `${cause}Answers go on once the model is in place again.`;
  if (lostEncoder) return `The image encoder on ${lostEncoder} was lost. The next image loads it again.`;
  return model.state === "unloaded" ? model.error : "";
}

const labelOf = (id) => (offered.some((other) => other.id !== id && shortName(other.id) === shortName(id)) ? id : shortName(id));

function show() {
  const select = $("model"), model = chosenModel();
  morphChildren(select, offered.map(({ id }) => new Option(labelOf(id), id)));
  if (model && select.value !== model.id) select.value = model.id;
  select.hidden = !model || outage === "locked";
  const state = outage || (model ? stateOf(model, workers) : "no chat model");
  setText($("state"), state);
  $("state").dataset.state = state;
  showText($("model-trouble"), outage ? outageText : model && troubleOf(model, workers));
}

$("model").addEventListener("input", () => {
  browserPrefs.set("model", $("model").value);
  preferModel($("model").value);
});
