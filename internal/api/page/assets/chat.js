// The open chat: which it is, what it shows, and what its buttons do. The address's fragment names it.

import { endOf, interruptAnswers, isAnswering, startAnswer, stopAnswer } from "./answer.js";
import { copy } from "./clipboard.js";
import { isSendKey, showComposer, showDraft, takeDraft } from "./composer.js";
import { $, onAction, setText, speak } from "./dom.js";
import { shortName } from "./format.js";
import { endingOf, newView } from "./message.js";
import { chosenModel, isOffline, preferModel } from "./models.js";
import { openSettings, settingsForNewChats } from "./settings.js";
import { showChatList } from "./sidebar.js";
import { addChat, changeChat, chats, loadMessages, messagesOf, newID, onChange, putMessage, setAside } from "./store.js";
import { thread } from "./thread.js";

const titleLength = 60;

let chat = ""; // empty until a new chat has its first message
let leaf; // the message that this tab's thread goes through
let steps = [], views = new Map(), frame, following = true;

export async function openChat() {
  const id = location.hash.slice(1);
  if (chats.has(id)) await loadMessages(id);
  if (id !== location.hash.slice(1)) return; // the user has gone on to another
  chat = chats.has(id) ? id : "";
  [leaf, following] = [chats.get(chat)?.leaf, true];
  preferModel(chats.get(chat)?.model);
  showDraft(chat);
  show();
}

// showChatSoon draws once for all the changes in a frame.
export function showChatSoon() {
  frame ??= requestAnimationFrame(show);
}

function show() {
  cancelAnimationFrame(frame);
  frame = undefined;
  if (chat && !chats.has(chat)) { // it has been deleted
    history.replaceState(null, "", location.pathname);
    return void openChat();
  }
  const model = chosenModel(), answering = isAnswering(chat);
  steps = thread(messagesOf(chat) ?? new Map(), leaf);
  leaf = steps.at(-1)?.message.id;
  showMessages({ answering, waitingFor: waitingFor(model) });
  showWelcome(model);
  showComposer({ answering, hasImages: steps.some(({ message }) => message.images?.length) });
  showChatList(chat);
  document.title = chat ? `${chats.get(chat).title} – weft` : "weft";
  follow();
}

function showMessages(context) {
  const before = views;
  views = new Map(steps.map(({ message }) => [message.id, before.get(message.id) ?? newView(message)]));
  for (const [id, view] of before) if (!views.has(id)) view.root.remove();
  for (const step of steps) {
    const view = views.get(step.message.id);
    const isLast = step === steps.at(-1), inputs = [step.message, step.versions.length, endOf(step.message), context.answering, isLast, isLast && context.waitingFor];
    if (inputs.some((input, i) => input !== view.inputs?.[i])) view.show(step, { ...context, isLast }); // so a long chat streams as smoothly as a short one
    view.inputs = inputs;
    if (!view.root.isConnected) $("log").append(view.root); // threads differ only in their tails
  }
}

function waitingFor(model) {
  if (model?.state === "loading" || model?.state === "unloaded") return "Loading the model…";
  return model?.waiting ? "Waiting for the model…" : "Reading…";
}

function showWelcome(model) {
  $("welcome").hidden = steps.length > 0 || (!model && isOffline());
  setText($("welcome-title"), model ? `Chat with ${shortName(model.id)}` : "No model here chats");
  const hints = [
    !model && "This server has only models for embeddings or reranking. Start it with a language model in --model.",
    model?.state === "unloaded" && "It loads with your first message.",
    model?.reads_images && "You can attach, paste or drop images.",
    model && settingsForNewChats().system && "A system prompt is set in Settings.",
  ];
  setText($("welcome-hint"), hints.filter(Boolean).join(" "));
}

// follow keeps the end in view, unless the reader has scrolled up.
function follow() {
  if (following) $("scroller").scrollTop = $("scroller").scrollHeight;
}

function ask({ text, images }, parent) {
  if (!chat) {
    const title = [...text.trim().replace(/\s+/g, " ").slice(0, 2 * titleLength)].slice(0, titleLength).join("") || "Image";
    chat = addChat({ ...settingsForNewChats(), title, updated: Date.now() });
    history.replaceState(null, "", `#${chat}`);
    showDraft(chat);
  }
  const question = { id: newID(), chat, parent, role: "user", created: Date.now(), text, images };
  putMessage(question);
  answer(question);
}

async function answer(question, begun) {
  const model = chosenModel(), { id, whole } = startAnswer(question, model, begun);
  [leaf, following] = [id, true];
  changeChat(chat, { leaf, model: model.id, updated: Date.now() });
  show();
  if (document.activeElement === document.body) $("scroller").focus(); // the button that was pressed is gone
  speak("Answering.");
  const ended = await whole;
  if (ended.chat !== chat) return;
  show();
  speak(`${views.get(id)?.text.innerText ?? ""} ${endingOf(ended)}`);
}

const stepOf = (element) => steps.find(({ message }) => message.id === element.closest(".message").dataset.id);
const viewOf = (element) => views.get(stepOf(element).message.id);
const canAsk = () => chosenModel() && !isAnswering(chat);

function turnVersion(button, by) {
  const { message, versions } = stepOf(button), { id } = versions[versions.indexOf(message) + by];
  [leaf, following] = [id, false];
  show();
  changeChat(chat, { leaf });
  views.get(id).root.querySelector(`[data-action=${button.dataset.action}]`).focus();
}

function answerAgain(button, goOn) {
  const { message } = stepOf(button);
  if (canAsk()) answer(messagesOf(chat).get(message.parent), goOn ? message : undefined);
}

function resend(element) {
  const { box, keptImages: images } = viewOf(element), text = box.value.trimEnd();
  if (canAsk() && (text || images.length)) ask({ text, images }, stepOf(element).message.parent);
}

function send() {
  const draft = canAsk() && takeDraft();
  if (draft) ask(draft, leaf ?? "");
}

onAction($("log"), {
  "copy-code": (button) => copy(button.closest(".code").querySelector("code").textContent),
  copy: (button) => copy(stepOf(button).message.text),
  previous: (button) => turnVersion(button, -1),
  next: (button) => turnVersion(button, 1),
  again: (button) => answerAgain(button, false),
  continue: (button) => answerAgain(button, true),
  edit(button) {
    following = false;
    viewOf(button).openEditor(stepOf(button).message);
  },
  close: (button) => viewOf(button).removeImage(Number(button.dataset.index)),
  cancel: (button) => viewOf(button).closeEditor(),
  resend,
});

$("chat").addEventListener("keydown", (event) => {
  const { target } = event, inEditor = target.matches(".editor textarea");
  if (event.key === "Escape" && !event.isComposing) {
    if (inEditor) viewOf(target).closeEditor();
    else stopAnswer(chat);
  } else if (target.matches("textarea") && isSendKey(event)) {
    event.preventDefault();
    if (inEditor) resend(target);
    else send();
  }
});

$("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  if (isAnswering(chat)) stopAnswer(chat);
  else send();
});

// Only scrolling up stops the following, since the end also moves away as the answer grows.
let lastTop = 0;
$("scroller").addEventListener("scroll", () => {
  const { scrollHeight, scrollTop, clientHeight } = $("scroller");
  if (scrollHeight - scrollTop - clientHeight < 4) following = true;
  else if (scrollTop < lastTop) following = false;
  lastTop = scrollTop;
});
$("log").addEventListener("click", (event) => { if (event.target.matches("summary")) following = false; });
new ResizeObserver(follow).observe($("scroller"));

$("open-settings").addEventListener("click", () => openSettings(chat));
$("settings").addEventListener("close", showChatSoon);
$("model").addEventListener("change", showChatSoon);
addEventListener("hashchange", openChat);
addEventListener("pagehide", () => {
  interruptAnswers();
  setAside();
});
// A page that the browser brings back has missed what other tabs did meanwhile.
addEventListener("pageshow", (event) => { if (event.persisted) location.reload(); });
onChange(showChatSoon);
