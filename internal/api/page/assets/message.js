// How a message looks. Its buttons name actions, which chat.js carries out.

import { endOf } from "./answer.js";
import { el, morphChildren, setText, showText, withAttributes } from "./dom.js";
import { count, duration, facts, shortName, whole } from "./format.js";
import { iconButton, textButton } from "./icons.js";
import { removableThumbnail, thumbnail } from "./images.js";
import { showMarkdown } from "./markdown.js";

const endings = {
  stopped: "Stopped.",
  interrupted: "This answer was cut off when its page was closed or reloaded.",
  length: "The answer reached the limit of tokens in Settings.",
  context: "The model's context is full. Start a new chat, or edit an earlier message.",
};

export const newView = (message) => (message.role === "user" ? new QuestionView(message) : new AnswerView(message));

// endingOf says why an answer is not whole.
export const endingOf = (answer) => answer.error ?? endings[endOf(answer)] ?? "";

const article = (message, author, ...children) =>
  withAttributes(el("article", `message ${message.role}`, el("h2", "unseen", author), ...children), { "data-id": message.id });

// The buttons are never disabled outright, since that would take the focus from them.
function versionPicker({ message, versions }) {
  const at = versions.indexOf(message);
  return versions.length > 1 && el("span", "versions",
    iconButton("previous", "Previous version", { "aria-disabled": at === 0 }),
    `${at + 1} of ${versions.length}`,
    iconButton("next", "Next version", { "aria-disabled": at === versions.length - 1 }));
}

class QuestionView {
  tools = el("div", "tools");

  constructor(message) {
    const images = message.images.map((url, i) => el("li", "", thumbnail(url, i)));
    this.text = withAttributes(el("p", "text", message.text), { dir: "auto" });
    this.text.hidden = !message.text;
    this.root = article(message, "You", el("ul", "images", images), this.text, this.tools);
  }

  show(step, { answering }) {
    morphChildren(this.tools, [versionPicker(step), iconButton("copy", "Copy the message"), iconButton("edit", "Edit the message", { "aria-disabled": answering })]);
  }

  openEditor({ images }) {
    this.keptImages = images;
    this.imageList = el("ul", "images", images.map(removableThumbnail));
    this.box = withAttributes(el("textarea", "", this.text.textContent), { "aria-label": "Edited message", dir: "auto" });
    this.editor = el("div", "editor", this.imageList, this.box, el("div", "row buttons", textButton("cancel", "Cancel"), textButton("resend", "Send", "primary")));
    this.root.append(this.editor);
    this.box.focus();
    this.box.selectionStart = this.box.value.length;
  }

  removeImage(index) {
    this.keptImages = this.keptImages.toSpliced(index, 1);
    morphChildren(this.imageList, this.keptImages.map(removableThumbnail));
    this.box.focus();
  }

  closeEditor() {
    this.editor.remove();
    this.tools.lastChild.focus();
  }
}

class AnswerView {
  summary = el("summary");
  thoughts = el("div", "markdown");
  reasoning = el("details", "reasoning", this.summary, this.thoughts);
  text = el("div", "text markdown");
  note = el("p");
  tools = el("div", "tools");

  constructor(message) {
    this.root = article(message, message.model, this.reasoning, this.text, this.note, this.tools);
    this.reasoning.addEventListener("toggle", () => showMarkdown(this.thoughts, this.shown.reasoning));
  }

  show(step, { answering, isLast, waitingFor }) {
    const answer = step.message, end = endOf(answer);
    if (answer !== this.shown) {
      showMarkdown(this.text, answer.text);
      if (this.reasoning.open) showMarkdown(this.thoughts, answer.reasoning);
      this.shown = answer;
    }
    this.root.ariaBusy = String(!end);
    this.reasoning.hidden = !answer.reasoning;
    setText(this.summary, end || answer.text ? "Reasoning" : "Reasoning…");
    this.note.className = answer.error ? "note error" : "note muted";
    showText(this.note, end ? endingOf(answer) : !answer.text && !answer.reasoning && waitingFor);
    const canGoOn = isLast && !answering && answer.text && !["stop", "context"].includes(end);
    morphChildren(this.tools, !end ? [versionPicker(step)] : [
      versionPicker(step), answer.text && iconButton("copy", "Copy the answer"), iconButton("again", "Regenerate", { "aria-disabled": answering }),
      canGoOn && textButton("continue", "Continue"), figures(answer),
    ]);
  }
}

function figures({ model, figures: { tokens, prompt, cached, waitMs, writeMs } = {} }) {
  const speed = tokens > 1 && writeMs > 0 ? ` at ${whole(((tokens - 1) * 1000) / writeMs)}/s` : "";
  return el("span", "muted figures", facts(
    shortName(model), tokens && count(tokens, "token") + speed, waitMs && `first in ${duration(waitMs)}`, cached && `${whole(cached)} of ${whole(prompt)} cached`));
}
