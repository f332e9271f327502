// The models, the workers, and what each model takes on each worker.

import { $, el, morphChildren, setText, withAttributes } from "./dom.js";
import { clock, count, facts, shortName, size, whole } from "./format.js";
import { showLinks } from "./links.js";
import { stateOf, troubleOf } from "./models.js";

// In a link, no worker's name stands for the coordinator.
const coordinator = "";
// A lost worker keeps its row for this long, and for as long as a model misses it.
const lostShownMs = 60 * 60 * 1000;

const kinds = { generation: "language model", embedding: "embedding model", reranking: "reranker" };
const uses = [["weights", "weight_bytes"], ["cache", "state_bytes"], ["scratch", "scratch_bytes"], ["mirror", "bytes"]];

export function showCluster(status) {
  const { models } = status, parts = models.flatMap(partsOf);
  morphChildren($("models"), models.map((model) => modelRow(model, status.workers.length)));

  const firstPart = ({ name }) => (parts.findIndex((part) => part.worker === name) + 1) || parts.length + 1;
  const workers = status.workers.toSorted((a, b) => firstPart(a) - firstPart(b)), lost = lostWorkers(status, parts);
  morphChildren($("transfers"), status.transfers.filter(({ name }) => !lost.some(({ worker }) => worker === name)).map(transfer));
  setText($("summary"), facts(`${whole(workers.length)} connected`, lost.length && `${whole(lost.length)} lost`));
  morphChildren($("nodes"), [
    el("li", "node", heading("coordinator", ""), sends(coordinator, models)),
    ...workers.map((worker) => workerRow(worker, parts.filter((part) => part.worker === worker.name && !part.lost), models)),
    ...lost.map(lostRow),
  ]);
  showLinks([coordinator, ...workers.map(({ name }) => name)], models.flatMap(({ links }) => links));
}

const partsOf = (model) => [
  ...model.parts.map((part) => ({ ...part, title: titleOf(model, part), of: model.layers })),
  ...(model.encoder_parts ?? []).map((part) => ({ ...part, title: `The image encoder of ${shortName(model.id)}`, layers: [] })),
  ...(model.mirrors ?? []).map((share) => ({ ...share, title: `The mirror of ${shortName(model.id)}`, layers: [] })),
];

const titleOf = ({ id, copies }, part) => (copies?.length > 1 ? `Copy ${part.copy + 1} of ${shortName(id)}` : shortName(id));

const copiesOf = ({ copies }) => copies?.length > 1 && `${whole(copies.length)} copies (${copies.map(({ active }) => whole(active)).join(" + ")} active)`;

function lostWorkers({ events, workers, time }, parts) {
  const latest = new Map(events.map((event) => [event.worker, event]));
  return [...latest.values()].filter((event) => event.kind === "lost" && !workers.some(({ name }) => name === event.worker) &&
    (Date.parse(time) - Date.parse(event.time) < lostShownMs || parts.some((part) => part.worker === event.worker)));
}

const pill = (state) => withAttributes(el("span", "pill", state), { "data-state": state });

const heading = (name, detail, state) => el("div", "heading", el("span", "", el("span", "name", name), " ", el("span", "muted", detail)), state && pill(state));

function modelRow(model, workerCount) {
  const trouble = troubleOf(model, workerCount);
  return el("li", "", heading(model.id, "", stateOf(model, workerCount)),
    el("p", "muted", facts(kinds[model.kind], model.reads_images && "reads images", model.architecture, model.layers && count(model.layers, "layer"),
      model.context && `context of ${whole(model.context)}`, copiesOf(model), model.moves && `rebalanced ${count(model.moves, "time")}`,
      model.recoveries && `recovered ${count(model.recoveries, "time")}`)),
    model.move && moveRow(model.move), trouble && el("p", "error", trouble));
}

const moveRow = ({ workers, reason }) =>
  el("p", "muted move", `Moving layers to ${new Intl.ListFormat("en").format(workers)}, since ${reason}. Answers go on meanwhile.`);

const lostRow = (event) => el("li", "node lost", heading(event.worker, event.address, "lost"), el("p", "muted", `Lost at ${clock(event.time)}: ${event.reason}`));

function workerRow(worker, parts, models) {
  const devices = worker.devices.map((d) => device(d, parts.filter((part) => part.device === d.name)));
  return el("li", "node", heading(worker.name, worker.address, worker.draining && "leaving"), devices, sends(worker.name, models));
}

function sends(name, models) {
  const running = models.filter(({ links }) => links.length);
  return running.map(({ id, links }) => {
    const out = links.filter(({ from }) => from === name).map((link) => `${size(link.bytes_per_token)} to ${link.to || "the coordinator"}${link.relayed ? " (relayed)" : ""}`);
    return out.length > 0 && el("p", "muted link", `For each token${running.length > 1 ? ` of ${id}` : ""}, sends ${out.join(", ")}`);
  });
}

const bytesOf = (part) => uses.reduce((sum, [, field]) => sum + (part[field] ?? 0), 0);

// What is neither free nor a model's is held by other programs on the machine, or by another coordinator.
function device(d, parts) {
  const held = parts.reduce((sum, part) => sum + bytesOf(part), 0), other = Math.max(d.memory_bytes - d.free_memory_bytes - held, 0);
  const shares = [...parts.flatMap((part) => uses.map(([kind, field]) => [kind, part[field]])), ["other", other]];
  return el("div", "device",
    el("p", "muted", facts(d.name, d.description, d.tier, d.bytes_per_second && `reads ${(d.bytes_per_second / 1e9).toFixed(1)} GB/s`)),
    bar(shares, d.memory_bytes),
    el("p", "heading memory", el("span", "", `Memory: ${size(d.memory_bytes)}`), " ",
      el("span", "muted keys", other > d.memory_bytes / 1000 && key("other", `other programs ${size(other)}`), key("free", `free ${size(d.free_memory_bytes)}`))),
    parts.map((part) => share(part, d)));
}

function share(part, d) {
  const percent = (100 * bytesOf(part)) / d.memory_bytes;
  return el("div", "share",
    el("p", "heading", el("span", "", part.title), " ", el("b", "", `takes ${size(bytesOf(part))} (${percent < 1 ? "<1" : whole(percent)}%)`)),
    el("p", "muted keys", uses.map(([kind, field]) => part[field] > 0 && key(kind, `${kind} ${size(part[field])}`))),
    part.layers.length > 0 && layers(part.layers, part.of));
}

const key = (kind, text) => el("span", "", el("i", kind), `${text} `);

function layers(runs, total) {
  const holds = (layer) => runs.some(([first, last]) => first <= layer && layer <= last);
  const cells = Array.from({ length: total }, (_, layer) => el("i", holds(layer) ? "held" : ""));
  const names = runs.map(([first, last]) => (first === last ? first : `${first}–${last}`));
  return el("div", "gauge muted", el("div", "layers", cells), el("span", "", `layers ${names.join(", ")}`));
}

const transfer = (t) => el("div", "transfer muted",
  el("p", "heading", el("span", "", t.name), el("span", "", `${size(t.done_bytes)} of ${size(t.total_bytes)}`)), bar([["done", t.done_bytes]], t.total_bytes));

const bar = (shares, total) => el("div", "bar", shares.filter(([, bytes]) => bytes > 0).map(([kind, bytes]) => {
  const piece = el("i", kind);
  piece.style.width = `${((100 * bytes) / total).toFixed(1)}%`;
  return piece;
}));
