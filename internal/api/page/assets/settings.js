// The dialog of settings. Those of a chat are the named fields of its form, and have the API's names.

import { hasKey, setKey } from "./api.js";
import { $ } from "./dom.js";
import { browserPrefs } from "./prefs.js";
import { changeChat, chats } from "./store.js";

const fields = [...$("settings-form").elements].filter((field) => field.name);
let editing; // the chat's id

export const settingsForNewChats = () => browserPrefs.get("settings") ?? {};

export const samplingOf = (chat) => Object.fromEntries(fields.filter(({ name }) => name !== "system").map(({ name }) => [name, chat[name] ?? undefined]));

export function openSettings(chat) {
  editing = chat;
  const settings = chats.get(chat) ?? settingsForNewChats();
  for (const field of fields) field.value = settings[field.name] ?? "";
  $("forget-key").hidden = !hasKey();
  $("settings").showModal();
}

function keep(changed) {
  const valueOf = ({ type, value }) => (value.trim() === "" ? null : type === "number" ? Number(value) : value);
  const settings = Object.fromEntries(changed.filter((field) => field.reportValidity()).map((field) => [field.name, valueOf(field)]));
  browserPrefs.set("settings", { ...settingsForNewChats(), ...settings });
  if (chats.has(editing)) changeChat(editing, settings);
}

function showTheme() {
  document.documentElement.dataset.theme = $("theme").value = browserPrefs.get("theme") ?? "";
}

for (const field of fields) field.addEventListener("change", () => keep([field]));

$("reset-settings").addEventListener("click", () => {
  for (const field of fields) field.value = "";
  keep(fields);
});

$("theme").addEventListener("change", () => {
  browserPrefs.set("theme", $("theme").value);
  showTheme();
});

$("forget-key").addEventListener("click", () => {
  setKey();
  location.reload();
});

showTheme();
