// The chats, in memory and in IndexedDB.
//
// A chat is {id, title, updated, model, leaf} and its settings. A message is {id, chat, parent,
// role, text, created} with images or with what answer.js adds. Messages form a tree, in which an
// edit or another answer is a sibling. Only the tab that made a message writes it, and a chat is
// changed field by field, so tabs do not overwrite each other.
//
// A change is {chat, fields, isNew} or {chat, message}. It shows at once, and stays in `unsaved`
// until the database has it. Records are replaced, never changed in place.

import { browserPrefs } from "./prefs.js";

const version = 1, lazyMs = 300;

export const chats = new Map();
const threads = new Map(); // the messages of each chat that this tab has opened, by id
const otherTabs = new BroadcastChannel("weft.chats");
const listeners = [];
let unsaved = [], failure, database, lazyTimer, queue = Promise.resolve();

export const onChange = (listener) => listeners.push(listener);

const notify = () => listeners.forEach((listener) => listener());

// Pages on plain HTTP have no crypto.randomUUID.
export const newID = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export const messagesOf = (chat) => threads.get(chat);

// trouble says why chats are not being kept, if they are not.
export function trouble() {
  if (!failure) return "";
  if (failure.name === "QuotaExceededError") return "This browser's storage is full, so the latest changes are not saved. Delete some chats, or download this one.";
  if (failure.name === "VersionError") return "A newer weft stored the chats in this browser. They are unharmed, but this page cannot read them or save new ones.";
  return `This browser does not let the page keep chats, so download any that you need. It says: ${failure.message}`;
}

const result = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function connect() {
  const request = indexedDB.open("weft", version);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id" });
    request.result.createObjectStore("messages", { keyPath: ["chat", "id"] });
  };
  const opened = await result(request);
  opened.onclose = opened.onversionchange = () => {
    opened.close();
    database = undefined;
  };
  return opened;
}

// transact runs one piece of work at a time, so a read never overtakes a write.
// It calls committed once the work is safe, and never rejects: see trouble.
function transact(mode, work, committed) {
  queue = queue.then(async () => {
    database ??= await connect();
    const transaction = database.transaction(["chats", "messages"], mode);
    const ended = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error ?? new Error("the write was cancelled"));
    });
    await Promise.all([work(transaction.objectStore("chats"), transaction.objectStore("messages")), ended]);
    committed?.();
  }).catch((error) => { failure = error; }).then(notify);
  return queue;
}

const allOf = (chat) => IDBKeyRange.bound([chat], [chat, []]);

function apply({ chat, fields, isNew, message }) {
  if (message) threads.get(chat)?.set(message.id, message);
  else if (isNew || chats.has(chat)) chats.set(chat, { ...chats.get(chat), ...fields, id: chat });
}

function record(change, lazily) {
  unsaved = [...unsaved.filter(({ message }) => !message || message.id !== change.message?.id), change];
  apply(change);
  notify();
  if (!lazily) save();
  else if (!failure) lazyTimer ??= setTimeout(save, lazyMs);
}

export function save() {
  clearTimeout(lazyTimer);
  lazyTimer = undefined;
  let changes;
  return transact("readwrite", async (chatStore, messageStore) => {
    changes = unsaved;
    for (const { chat, fields, isNew, message } of changes) {
      const stored = await result(chatStore.get(chat));
      if (!stored && !isNew) continue; // another tab has deleted it
      if (message) messageStore.put(message);
      else chatStore.put({ ...stored, ...fields, id: chat });
    }
  }, () => {
    unsaved = unsaved.filter((change) => !changes.includes(change));
    failure = undefined;
    if (changes.length) otherTabs.postMessage(changes.map(({ chat, message }) => [chat, message?.id]));
  });
}

export function addChat(fields) {
  const chat = newID();
  threads.set(chat, new Map());
  record({ chat, fields, isNew: true });
  return chat;
}

export const changeChat = (chat, fields) => record({ chat, fields });

// putMessage may wait a moment for more changes, if it is told to be lazy.
export const putMessage = (message, lazily) => record({ chat: message.chat, message }, lazily);

function forget(chat) {
  chats.delete(chat);
  threads.delete(chat);
  unsaved = unsaved.filter((change) => change.chat !== chat);
}

export async function deleteChat(chat) {
  forget(chat);
  notify();
  await transact("readwrite", (chatStore, messageStore) => {
    chatStore.delete(chat);
    messageStore.delete(allOf(chat));
  }, () => otherTabs.postMessage([[chat]]));
  await save(); // there may be room now
}

export async function loadMessages(chat) {
  if (threads.has(chat)) return;
  let stored = []; // if they cannot be read, trouble says so, and the chat can still go on
  await transact("readonly", async (_, messageStore) => { stored = await result(messageStore.getAll(allOf(chat))); });
  if (!threads.has(chat)) threads.set(chat, new Map(stored.map((message) => [message.id, message])));
  unsaved.forEach(apply);
}

otherTabs.onmessage = ({ data: changed }) => transact("readonly", async (chatStore, messageStore) => {
  for (const [chat, id] of changed) {
    if (id && !threads.has(chat)) continue;
    const stored = await result(id ? messageStore.get([chat, id]) : chatStore.get(chat));
    if (id && stored) threads.get(chat)?.set(id, stored);
    else if (stored) chats.set(chat, stored);
    else forget(chat);
  }
  unsaved.forEach(apply);
});

// setAside keeps what is unsaved for the next page, since a page that is being left cannot wait for the database.
export function setAside() {
  if (unsaved.length) browserPrefs.set("unsaved", [...browserPrefs.get("unsaved") ?? [], ...unsaved]);
}

export async function loadChats() {
  unsaved = browserPrefs.get("unsaved") ?? [];
  browserPrefs.set("unsaved", undefined);
  await transact("readonly", async (chatStore) => {
    for (const chat of await result(chatStore.getAll())) chats.set(chat.id, chat);
  });
  unsaved.forEach(apply);
  if (unsaved.length) await save();
}

addEventListener("beforeunload", (event) => {
  if (failure && unsaved.length) event.preventDefault();
});
