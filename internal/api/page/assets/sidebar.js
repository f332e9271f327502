// The list of chats, and the dialog that renames, downloads or deletes one.

import { $, el, morphChildren, onAction, withAttributes } from "./dom.js";
import { iconButton } from "./icons.js";
import { revealChat } from "./panels.js";
import { changeChat, chats, deleteChat, loadMessages, messagesOf } from "./store.js";
import { thread } from "./thread.js";

let current, managed, listed = [];

export function showChatList(open = current) {
  const words = $("search").value.trim().toLowerCase();
  const found = [...chats.values()].filter(({ title }) => title.toLowerCase().includes(words)).sort((a, b) => b.updated - a.updated);
  if (open === current && found.length === listed.length && found.every((chat, i) => chat === listed[i])) return;
  [current, listed] = [open, found];
  morphChildren($("chat-list"), found.map(({ id, title }) => el("li", "",
    withAttributes(el("a", "", title), { href: `#${id}`, title, dir: "auto", "aria-current": id === current && "page" }),
    iconButton("more", `Rename, download or delete: ${title}`, { "data-chat": id, "aria-haspopup": "dialog" }))));
}

// download saves the thread that was last shown, as Markdown with its images inside.
async function download({ id, title, system, leaf }) {
  await loadMessages(id);
  const turns = thread(messagesOf(id), leaf).flatMap(({ message: { model, text, reasoning, images = [] } }) =>
    [`## ${model ?? "You"}`, ...images.map((url) => `![](${url})`), reasoning?.replace(/^/gm, "> "), text]);
  const text = [`# ${title}`, system && `## System prompt\n\n${system}`, ...turns].filter(Boolean).join("\n\n");
  const href = URL.createObjectURL(new Blob([text, "\n"], { type: "text/markdown" }));
  withAttributes(el("a"), { href, download: `${title}.md` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

onAction($("chat-list"), {
  more(button) {
    managed = chats.get(button.dataset.chat);
    $("title").value = managed.title;
    $("manage").showModal();
    $("title").select();
  },
});

$("chat-list").addEventListener("click", (event) => { if (event.target.matches("a")) revealChat(); });
$("search").addEventListener("input", () => showChatList());

$("new-chat").addEventListener("click", () => {
  location.hash = "";
  revealChat();
  $("prompt").focus();
});

$("manage-form").addEventListener("submit", () => changeChat(managed.id, { title: $("title").value.trim() }));
$("close-manage").addEventListener("click", () => $("manage").close());
$("download-chat").addEventListener("click", () => download(managed));

$("delete-chat").addEventListener("click", () => {
  if (!confirm(`Delete “${managed.title}”? This cannot be undone.`)) return;
  deleteChat(managed.id);
  $("manage").close();
  $("new-chat").focus();
});
