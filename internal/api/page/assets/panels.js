// The panels beside the chat. A wide window has room for both and remembers which are open.
// A narrower one shows one at a time, and on a phone that takes the chat's place.

import { $ } from "./dom.js";
import { browserPrefs } from "./prefs.js";

const names = ["chats", "cluster"], wide = matchMedia("(min-width: 68rem)");

function showPanels(isOpen) {
  for (const name of names) {
    const open = isOpen(name);
    $(name).hidden = !open;
    $(`toggle-${name}`).ariaExpanded = String(open);
  }
}

const showUsualPanels = () => showPanels((name) => wide.matches && (browserPrefs.get(`panel.${name}`) ?? true));

export function revealChat() {
  if (!$("chat").checkVisibility()) showPanels(() => false);
}

for (const name of names) {
  $(`toggle-${name}`).addEventListener("click", () => {
    const open = $(name).hidden;
    if (wide.matches) browserPrefs.set(`panel.${name}`, open);
    showPanels((other) => (other === name ? open : wide.matches && !$(other).hidden));
  });
}

wide.addEventListener("change", showUsualPanels);
showUsualPanels();
