// Numbers and names as people read them.

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 100 ? 1 : 0)} ${units[power]}`;
}

export const whole = (n) => Math.round(n).toLocaleString("en");

export const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

export const duration = (ms) => (ms < 1000 ? `${whole(ms)}\u00a0ms` : `${(ms / 1000).toFixed(1)}\u00a0s`);

// clock gives the date too, unless it is today's.
export function clock(time) {
  const date = new Date(time), today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

export const facts = (...all) => all.filter(Boolean).join(" · ");

// shortName leaves the owner out of a model's name on the hub.
export const shortName = (id) => id.slice(id.lastIndexOf("/") + 1);
