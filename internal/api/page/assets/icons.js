// Line drawings on a grid of 20 by 20, and buttons that show them.

import { el, shape, withAttributes } from "./dom.js";

const paths = {
  menu: "M3 5h14M3 10h14M3 15h14",
  plus: "M10 4v12M4 10h12",
  close: "M5 5l10 10M15 5L5 15",
  more: "M4 10h1M9.5 10h1M15 10h1",
  sliders: "M3 6h8M15 6h2M3 14h2M9 14h8M11 4h4v4h-4zM5 12h4v4H5z",
  cluster: "M3 3h14v6H3zM3 11h14v6H3zM6 6h1M6 14h1",
  image: "M3 4h14v12H3zM3 14l4-5 4 5 2-2 4 3M13 7.5h1",
  copy: "M7 7h10v10H7zM13 7V3H3v10h4",
  edit: "M3 17l1-4L14 3l3 3L7 16zM12 5l3 3",
  again: "M16 12a6.3 6.3 0 1 1-1.5-6.5L17 8M17 3v5h-5",
  previous: "M12 5l-5 5 5 5",
  next: "M8 5l5 5-5 5",
};

export function icon(name) {
  const svg = shape("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" });
  svg.append(shape("path", { d: paths[name] }));
  return svg;
}

// iconButton shows the icon that has its action's name.
export const iconButton = (action, label, attributes = {}) =>
  withAttributes(el("button", "plain", icon(action)), { type: "button", "data-action": action, "aria-label": label, title: label, ...attributes });

export const textButton = (action, text, className = "plain") => withAttributes(el("button", className, text), { type: "button", "data-action": action });

for (const button of document.querySelectorAll("[data-icon]")) button.prepend(icon(button.dataset.icon));
