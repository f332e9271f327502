// The arrows in the margin of the list of workers: straight down to the next row, and otherwise in a bow.

import { $, morphChildren, shape } from "./dom.js";

let names = [], links = [];

// showLinks takes the name of each row, and the links between them.
export function showLinks(rowNames, rowLinks) {
  [names, links] = [rowNames, rowLinks];
  draw();
}

function draw() {
  const x = 30, gap = 8, top = $("links").getBoundingClientRect().top;
  const ys = [...$("nodes").querySelectorAll(".name")].map((name) => name.getBoundingClientRect()).map((box) => box.top + box.height / 2 - top);
  const shapes = names.map((name, row) =>
    shape("circle", { cx: x, cy: ys[row], r: 4, class: links.some((link) => link.from === name || link.to === name) ? "used" : "" }));
  for (const link of links) {
    const from = names.indexOf(link.from), to = names.indexOf(link.to);
    if (from < 0 || to < 0) continue;
    const [y0, y1] = [ys[from], ys[to]];
    const bow = x - 20 - (9 * Math.abs(to - from)) / names.length, turn = Math.sign(y1 - y0) * 8;
    const [d, points] = to === from + 1
      ? [`M${x},${y0 + gap} V${y1 - gap - 5}`, `${x},${y1 - gap} ${x - 4},${y1 - gap - 7} ${x + 4},${y1 - gap - 7}`]
      : [`M${x - gap},${y0} H${bow + 8} Q${bow},${y0} ${bow},${y0 + turn} V${y1 - turn} Q${bow},${y1} ${bow + 8},${y1} H${x - gap - 5}`,
        `${x - gap},${y1} ${x - gap - 7},${y1 - 4} ${x - gap - 7},${y1 + 4}`];
    shapes.push(shape("path", { d, class: link.relayed ? "relayed" : "" }), shape("polygon", { points }));
  }
  morphChildren($("links"), shapes);
}

new ResizeObserver(draw).observe($("nodes"));
