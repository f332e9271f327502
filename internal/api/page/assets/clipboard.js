import { el, toast } from "./dom.js";

// copy goes through a selection, because browsers withhold navigator.clipboard from
// a page that comes over plain HTTP from another machine.
export function copy(text) {
  const focused = document.activeElement, box = el("textarea", "unseen");
  Object.assign(box, { value: text, readOnly: true });
  document.body.append(box);
  box.select();
  const copied = document.execCommand("copy");
  box.remove();
  focused?.focus({ preventScroll: true });
  toast(copied ? "Copied." : "The browser refused to copy. Select the text instead.");
}
