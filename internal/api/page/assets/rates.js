// The three tiles. Rates are differences between the server's counters.

import { $, setText, shape } from "./dom.js";
import { whole } from "./format.js";

const kept = 40;
const samples = [];

export function showRates(status) {
  const sum = (key) => status.models.reduce((total, model) => total + model[key], 0);
  const now = { time: status.uptime_seconds, generated: sum("generated_tokens"), read: sum("computed_prompt_tokens"), active: sum("active") };
  const before = samples.at(-1);
  const rate = (key) => (before && now.time > before.time ? Math.max(now[key] - before[key], 0) / (now.time - before.time) : 0);
  samples.push({ ...now, decode: rate("generated"), prompt: rate("read") });
  if (samples.length > kept) samples.shift();

  setText($("decode-rate"), whole(samples.at(-1).decode));
  setText($("prompt-rate"), whole(samples.at(-1).prompt));
  setText($("active"), whole(now.active));
  setText($("waiting"), sum("waiting") ? `+ ${whole(sum("waiting"))}\u00a0waiting` : "active");
  for (const key of ["decode", "prompt", "active"]) chart($(`${key}-chart`), samples.map((sample) => sample[key]));
}

function chart(svg, recent) {
  const values = [...Array(kept - recent.length).fill(0), ...recent];
  const top = Math.max(...values, 1);
  const points = values.map((value, x) => `${x},${96 - (88 * value) / top}`).join(" ");
  svg.setAttribute("viewBox", `0 0 ${kept - 1} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.replaceChildren(shape("polygon", { class: "area", points: `0,100 ${points} ${kept - 1},100` }), shape("polyline", { class: "trace", points }));
}
