// Markdown within a paragraph: code, emphasis and links. HTML has no meaning here, so it stays text.

import { el, withAttributes } from "./dom.js";

// Only this many marks wait for their partners, which bounds both time and nesting.
const maxOpen = 32, maxRun = 6;

const token = /\\[([]|\$\$|\\[!-/:-@[-`{-~\n]|`+|\*+|_+|~+|!?\[|\]|<(?:https?|mailto):[^\s<>]{1,2000}>|\bhttps?:\/\/[^\s<>`*[\]]{1,2000}|&#?\w{1,8};|\n/gi;
const destination = /\( ?(?:<([^<>\n]{0,2000})>|((?:[^\s()]|\([^\s()]{0,200}\)){0,2000}))(?: (?:"[^"\n]{0,300}"|'[^'\n]{0,300}'))? ?\)/y;
const formulaEnds = { "\\(": "\\)", "\\[": "\\]", $$: "$$" };
const entities = new Map(Object.entries({
  amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", copy: "©", mdash: "—", ndash: "–", hellip: "…", times: "×", rarr: "→", deg: "°",
}));

export const inline = (text) => new Scanner(text).run();

class Scanner {
  nodes = [];
  open = []; // {mark, node, index, both}: a mark that may yet be closed, and its place in nodes
  unclosed = new Set(); // marks that the rest of the text is known to lack
  at = 0;

  constructor(text) {
    this.text = text;
  }

  run() {
    for (;;) {
      token.lastIndex = this.at;
      const found = token.exec(this.text);
      this.nodes.push(this.text.slice(this.at, found?.index));
      if (!found) return this.nodes;
      this.at = token.lastIndex;
      this.nodes.push(this.read(found[0]));
    }
  }

  // read returns what stands for a token, and may take more of the text.
  read(mark) {
    if (Object.hasOwn(formulaEnds, mark)) return this.formula(mark);
    switch (mark[0]) {
      case "\\": return mark[1] === "\n" ? el("br") : mark[1];
      case "\n": return el("br");
      case "`": return this.code(mark);
      case "*": case "_": case "~": return this.emphasis(mark);
      case "!": case "[": return this.wait(mark, mark);
      case "]": return this.closeLink();
      case "<": return link(mark.slice(1, -1), [mark.slice(1, -1)]) ?? mark;
      case "&": return entity(mark);
      default: return this.bareLink(mark);
    }
  }

  // until takes the text up to the next match of a pattern, if there is one.
  until(mark, pattern) {
    pattern.lastIndex = this.at;
    const found = !this.unclosed.has(mark) && pattern.exec(this.text);
    if (!found) return void this.unclosed.add(mark);
    const inside = this.text.slice(this.at, found.index);
    this.at = pattern.lastIndex;
    return inside;
  }

  code(ticks) {
    const inside = this.until(ticks, new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`, "g"))?.replaceAll("\n", " ");
    if (inside === undefined) return ticks;
    return el("code", "", inside.startsWith(" ") && inside.endsWith(" ") && inside.trim() ? inside.slice(1, -1) : inside);
  }

  // A formula is shown as its TeX, which Markdown's escapes and emphasis would garble.
  formula(mark) {
    const inside = this.until(mark, new RegExp(formulaEnds[mark].replace(/./g, "\\$&"), "g"));
    return inside === undefined ? mark : el("span", "formula", mark + inside + formulaEnds[mark]);
  }

  wait(mark, text, both) {
    const node = new Text(text);
    if (this.open.push({ mark, node, index: this.nodes.length, both }) > maxOpen) this.open.shift();
    return node;
  }

  // emphasis follows CommonMark's rules of flanking, but leaves the stars of 2*3*4 alone.
  emphasis(run) {
    const [mark] = run, before = classOf(this.text[this.at - run.length - 1]), after = classOf(this.text[this.at]);
    const inWord = before === "word" && after === "word";
    if (run.length > maxRun || (mark === "~" && run.length !== 2) || (inWord && (mark === "_" || run === "*"))) return run;
    const opens = after !== "space" && (after === "word" || before !== "word");
    const closes = before !== "space" && (before === "word" || after !== "word");
    let left = run.length;
    while (closes && left) {
      const at = this.open.findLastIndex((o) => o.mark === mark && !((o.both || opens) && o.node.length + left === 3));
      if (at < 0) break;
      const { node, index } = this.open[at], used = Math.min(left, node.length, 2);
      this.nodes.push(el(mark === "~" ? "del" : used === 2 ? "strong" : "em", "", this.nodes.splice(index + 1)));
      node.deleteData(0, used);
      left -= used;
      this.open.length = node.length ? at + 1 : at;
    }
    return opens && left ? this.wait(mark, mark.repeat(left), closes) : mark.repeat(left);
  }

  closeLink() {
    const at = this.open.findLastIndex((o) => o.mark.endsWith("["));
    if (at < 0) return "]";
    const [{ mark, node, index }] = this.open.splice(at, 1);
    destination.lastIndex = this.at;
    const found = destination.exec(this.text), address = found?.[1] ?? found?.[2];
    const anchor = found && link(address, []);
    if (!anchor) return "]";
    this.at = destination.lastIndex;
    this.open.length = at;
    node.data = "";
    anchor.append(el("span", "", this.nodes.splice(index + 1)));
    for (const inner of anchor.querySelectorAll("a")) inner.replaceWith(...inner.childNodes);
    if (!anchor.textContent) anchor.append(address);
    if (mark === "![") anchor.prepend("Image: "); // fetching it would tell its host what the model wrote
    return anchor;
  }

  // bareLink leaves out the punctuation of the sentence around an address.
  bareLink(text) {
    let end = text.length, surplus = text.split(")").length - text.split("(").length;
    while (/[.,:;!?'"_~]/.test(text[end - 1]) || (text[end - 1] === ")" && surplus-- > 0)) end--;
    this.at -= text.length - end;
    const address = text.slice(0, end);
    return link(address, [address]) ?? address;
  }
}

const classOf = (character = " ") => (/\s/.test(character) ? "space" : /[\p{P}\p{S}]/u.test(character) ? "punctuation" : "word");

// link is undefined unless the address is a whole one for the web or for mail. Its title shows where it leads.
function link(address, children) {
  const url = URL.canParse(address) && new URL(address);
  if (!["http:", "https:", "mailto:"].includes(url.protocol)) return undefined;
  return withAttributes(el("a", "", children), { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" });
}

function entity(text) {
  const name = text.slice(1, -1), point = name[0] === "#" && Number(`0${name.slice(1)}`);
  return Number.isInteger(point) && point > 0 && point <= 0x10ffff ? String.fromCodePoint(point) : entities.get(name) ?? text;
}
