// The workers, what each holds of the chosen model, and the links between them.

import { $, count, el, setText, shape, size, whole } from "./dom.js";

// In a link, no worker's name stands for the coordinator.
const coordinator = "";
let drawn;

export function showCluster(status, model) {
  setText($("summary"), summary(status, model));
  setText($("failure"), model.error ?? "");
  $("failure").hidden = !model.error;
  $("transfers").replaceChildren(...status.transfers.map(transfer));

  const used = (worker) => {
    const at = model.parts.findIndex((part) => part.worker === worker.name);
    return at < 0 ? model.parts.length : at;
  };
  const workers = status.workers.toSorted((a, b) => used(a) - used(b));
  const rows = [node(coordinator, "", model), ...workers.map((worker) => workerNode(worker, model))];
  if (rows.length !== $("nodes").children.length || rows.some((row, i) => !row.isEqualNode($("nodes").children[i]))) {
    $("nodes").replaceChildren(...rows);
  }
  drawn = { names: [coordinator, ...workers.map((worker) => worker.name)], links: model.links };
  drawLinks();
}

function summary(status, model) {
  const facts = [count(status.workers.length, "worker")];
  if (model.kind && model.kind !== "generation") facts.push(`${model.kind} model`);
  if (model.architecture) facts.push(model.architecture, count(model.layers, "layer"), `context of ${whole(model.context)}`);
  if (model.recoveries) facts.push(`recovered ${count(model.recoveries, "time")}`);
  return facts.join(" · ");
}

function node(name, detail, model, ...devices) {
  const sends = model.links.filter((link) => link.from === name).map((link) =>
    `${size(link.bytes_per_token)}/token → ${link.to || "coordinator"}${link.relayed ? ", relayed" : ""}`);
  const title = el("span", "", el("span", "name", name || "coordinator"), " ", el("span", "muted", detail));
  return el("li", "node", el("div", "heading", title, el("span", "muted link", sends.join(" · "))), ...devices);
}

function workerNode(worker, model) {
  const devices = worker.devices.map((d) => device(d, model, model.parts.find((part) => part.worker === worker.name && part.device === d.name)));
  return node(worker.name, worker.draining ? `${worker.address}, leaving` : worker.address, model, ...devices);
}

function device(d, model, part) {
  const facts = [d.name, d.description, d.tier, d.bytes_per_second && `reads ${(d.bytes_per_second / 1e9).toFixed(1)} GB/s`];
  const ours = part ? { weights: part.weight_bytes, cache: part.state_bytes, scratch: part.scratch_bytes } : {};
  const held = Object.values(ours).reduce((a, b) => a + b, 0);
  const other = Math.max(d.memory_bytes - d.free_memory_bytes - held, 0);
  return el("div", "device",
    el("p", "muted", facts.filter(Boolean).join(" · ")),
    part ? layers(part.layers, model.layers) : "",
    gauge("memory", bar({ ...ours, other }, d.memory_bytes), `${size(held + other)} of ${size(d.memory_bytes)}`));
}

function layers(runs, total) {
  const holds = (layer) => runs.some(([first, last]) => first <= layer && layer <= last);
  const cells = Array.from({ length: total }, (_, layer) => el("i", holds(layer) ? "held" : ""));
  const names = runs.map(([first, last]) => (first === last ? first : `${first}–${last}`));
  return gauge("layers", el("div", "layers", ...cells), names.join(", ") || "none");
}

const transfer = (t) => gauge(t.name, bar({ done: t.done_bytes }, t.total_bytes), `${size(t.done_bytes)} of ${size(t.total_bytes)}`);

const gauge = (label, picture, value) => el("div", "gauge muted", el("span", "", label), picture, el("span", "", value));

function bar(shares, total) {
  return el("div", "bar", ...Object.entries(shares).filter(([, bytes]) => bytes > 0).map(([kind, bytes]) => {
    const share = el("i", kind);
    share.style.width = `${((100 * bytes) / total).toFixed(1)}%`;
    share.title = `${kind}: ${size(bytes)}`;
    return share;
  }));
}

// Links run in the margin: straight down to the next row, and otherwise in a bow.
function drawLinks() {
  if (!drawn) return;
  const { names, links } = drawn;
  const x = 36, gap = 9, top = $("links").getBoundingClientRect().top;
  const ys = [...$("nodes").querySelectorAll(".name")].map((name) => name.getBoundingClientRect()).map((box) => box.top + box.height / 2 - top);
  const shapes = names.map((name, row) =>
    shape("circle", { cx: x, cy: ys[row], r: 4.5, class: links.some((link) => link.from === name || link.to === name) ? "used" : "" }));
  for (const link of links) {
    const from = names.indexOf(link.from), to = names.indexOf(link.to);
    if (from < 0 || to < 0) continue;
    const [y0, y1] = [ys[from], ys[to]];
    const bow = x - 20 - (12 * Math.abs(to - from)) / names.length, turn = Math.sign(y1 - y0) * 10;
    const [d, points] = to === from + 1
      ? [`M${x},${y0 + gap} V${y1 - gap - 5}`, `${x},${y1 - gap} ${x - 4},${y1 - gap - 7} ${x + 4},${y1 - gap - 7}`]
      : [`M${x - gap},${y0} H${bow + 10} Q${bow},${y0} ${bow},${y0 + turn} V${y1 - turn} Q${bow},${y1} ${bow + 10},${y1} H${x - gap - 5}`,
        `${x - gap},${y1} ${x - gap - 7},${y1 - 4} ${x - gap - 7},${y1 + 4}`];
    shapes.push(shape("path", { d, class: link.relayed ? "relayed" : "" }), shape("polygon", { points }));
  }
  $("links").replaceChildren(...shapes);
}

new ResizeObserver(drawLinks).observe($("nodes"));
