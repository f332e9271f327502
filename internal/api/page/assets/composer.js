// The box in which a message is written. Each chat has its own draft, whose text lasts through a reload.

import { $, morphChildren, onAction, showText, toast } from "./dom.js";
import { readImage, removableThumbnail } from "./images.js";
import { chosenModel } from "./models.js";
import { tabPrefs } from "./prefs.js";

const attachments = new Map(); // by chat
let chat, reading = 0;

const attached = (id = chat) => attachments.get(id) ?? [];

export function showDraft(id) {
  chat = id;
  $("prompt").value = tabPrefs.get(`draft.${chat}`) ?? "";
  showAttachments();
}

export function showComposer({ answering, hasImages }) {
  const model = chosenModel();
  $("prompt").disabled = !model;
  $("send").disabled = !model && !answering;
  $("attach").hidden = !model?.reads_images;
  showText($("send"), answering ? "Stop" : "Send");
  showText($("draft-note"), hasImages && model && !model.reads_images && `${model.id} does not read images, so it gets only the text of this chat.`);
}

// takeDraft empties the box and returns its message, unless there is none that can be sent.
export function takeDraft() {
  // The indent of a first line of code is kept.
  const draft = { text: $("prompt").value.trimEnd().replace(/^\s*\n/, ""), images: attached() };
  if (reading) return toast("An image is still being read.");
  if (draft.images.length && !chosenModel().reads_images) return toast("This model does not read images. Remove them, or choose another model.");
  if (!draft.text && !draft.images.length) return undefined;
  attachments.delete(chat);
  tabPrefs.set(`draft.${chat}`, undefined);
  showDraft(chat);
  return draft;
}

// isSendKey is Enter, except on a touch keyboard, which has no other way to break a line.
export const isSendKey = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.ctrlKey || event.metaKey || !matchMedia("(pointer: coarse)").matches);

function showAttachments() {
  morphChildren($("attached"), attached().map(removableThumbnail));
}

async function attach(files) {
  if (!chosenModel()?.reads_images) return toast("This model does not read images.");
  const id = chat;
  reading++;
  for (const file of files) {
    await readImage(file).then((url) => attachments.set(id, [...attached(id), url]), (error) => toast(error.message));
    showAttachments();
  }
  reading--;
}

onAction($("attached"), {
  close(button) {
    attachments.set(chat, attached().toSpliced(Number(button.dataset.index), 1));
    showAttachments();
    $("prompt").focus();
  },
});

$("prompt").addEventListener("input", () => tabPrefs.set(`draft.${chat}`, $("prompt").value || undefined));

$("attach").addEventListener("click", () => $("files").click());

$("files").addEventListener("change", () => {
  attach([...$("files").files]);
  $("files").value = "";
});

// Office programs put a picture of copied text beside the text, which is what the user means.
$("prompt").addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
});

// A file dropped anywhere is taken, or the browser would leave the page to show it.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("ask").classList.toggle("target", type === "dragover");
    if (type === "drop") attach([...event.dataTransfer.files]);
  });
}
