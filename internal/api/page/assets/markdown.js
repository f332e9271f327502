// Markdown's blocks, built as elements and never as markup. Any beginning of a text is a
// text too, so an answer is shown as it streams.
//
// A reader looks at lines[at]. If its kind of block starts there, it returns {end, build}.

import { el, morph, withAttributes } from "./dom.js";
import { highlight } from "./highlight.js";
import { textButton } from "./icons.js";
import { inline } from "./inline.js";

// What lies deeper in lists and quotes, or in a wider table, is shown as plain paragraphs.
const maxDepth = 12, maxColumns = 64;

const patterns = {
  fence: /^( {0,3})(`{3,}(?!.*`)|~{3,})[ \t]*(\S*)/,
  heading: /^ {0,3}(#{1,6})(?:[ \t]|$)/,
  rule: /^ {0,3}(?:-{3,}|\*{3,}|_{3,})$/,
  quote: /^ {0,3}> ?/,
  item: /^( {0,3})(?:[-+*]|(\d{1,9})[.)])(?:[ \t]{1,4}(?![ \t])|[ \t]|$)/,
};

const shown = new WeakMap(); // the source of each block in a container

// showMarkdown builds only the blocks that have changed since its last call for the container.
export function showMarkdown(container, text) {
  const lines = text.split(/\r\n?|\n/), before = shown.get(container) ?? [];
  const sources = blocks(lines, 0).map(({ start, end, build }, i) => {
    const source = lines.slice(start, end).join("\n");
    if (i >= before.length) container.append(build());
    else if (source !== before[i]) morph(container.children[i], build());
    return source;
  });
  while (container.children.length > sources.length) container.lastChild.remove();
  shown.set(container, sources);
}

function blocks(lines, depth) {
  const readers = depth < maxDepth ? [indentedCode, fencedCode, heading, rule, quote, list, table, paragraph] : [paragraph];
  const found = [];
  for (let at = 0; at < lines.length;) {
    if (isBlank(lines[at])) {
      at++;
      continue;
    }
    let block;
    readers.some((reader) => (block = reader(lines, at, depth)));
    found.push({ ...block, start: at });
    at = block.end;
  }
  return found;
}

const nested = (lines, depth) => blocks(lines, depth + 1).map(({ build }) => build());

const isBlank = (line) => !line.trim();

const isRule = (line) => indentOf(line) < 4 && patterns.rule.test(line.replace(/[ \t]/g, ""));

const startsBlock = (line) => isRule(line) || [patterns.fence, patterns.heading, patterns.quote, patterns.item].some((pattern) => pattern.test(line));

// endOfRun is the first line from `at` on that does not belong.
function endOfRun(lines, at, belongs) {
  while (at < lines.length && belongs(lines[at], at)) at++;
  return at;
}

const indentOf = (line) => line.match(/^[ \t]*/)[0].replaceAll("\t", "    ").length;

// outdent keeps the tabs beyond the columns that it takes, since code may need them.
function outdent(line, columns) {
  let at = 0;
  for (; columns > 0 && (line[at] === " " || line[at] === "\t"); at++) columns -= line[at] === " " ? 1 : 4;
  return line.slice(at);
}

function codeBlock(lines, language) {
  const caption = el("figcaption", "", el("span", "", language), textButton("copy-code", "Copy"));
  const code = el("code", "", highlight(lines.join("\n"), language));
  return el("figure", "code", caption, withAttributes(el("pre", "", code), { tabindex: 0 }));
}

function indentedCode(lines, at) {
  if (indentOf(lines[at]) < 4) return undefined;
  let end = endOfRun(lines, at, (line) => isBlank(line) || indentOf(line) >= 4);
  while (isBlank(lines[end - 1])) end--;
  return { end, build: () => codeBlock(lines.slice(at, end).map((line) => outdent(line, 4)), "") };
}

function fencedCode(lines, at) {
  const [, indent, fence, language] = patterns.fence.exec(lines[at]) ?? [];
  if (!fence) return undefined;
  const closing = new RegExp(`^ {0,3}${fence[0]}{${fence.length},}[ \t]*$`);
  const last = endOfRun(lines, at + 1, (line) => !closing.test(line));
  return { end: last + 1, build: () => codeBlock(lines.slice(at + 1, last).map((line) => outdent(line, indent.length)), language) };
}

// The page has the first level of headings and each message the second.
const headingOf = (level, text) => el(`h${Math.min(level + 2, 6)}`, "", inline(text));

function heading(lines, at) {
  const [mark, hashes] = patterns.heading.exec(lines[at]) ?? [];
  return mark && { end: at + 1, build: () => headingOf(hashes.length, lines[at].slice(mark.length).trim().replace(/(?:^| )#+$/, "")) };
}

const rule = (lines, at) => isRule(lines[at]) && { end: at + 1, build: () => el("hr") };

// A line of plain text goes on with the paragraph above it, even without that paragraph's indent or mark.
const isLazy = (lines, at) => !isBlank(lines[at]) && !isBlank(lines[at - 1]) && !startsBlock(lines[at]) && !patterns.fence.test(lines[at - 1].trim());

function quote(lines, at, depth) {
  if (!patterns.quote.test(lines[at])) return undefined;
  const end = endOfRun(lines, at, (line, i) => patterns.quote.test(line) || isLazy(lines, i));
  return { end, build: () => el("blockquote", "", nested(lines.slice(at, end).map((line) => line.replace(patterns.quote, "")), depth)) };
}

// list takes any line that is two columns deeper than an item's mark as part of it, since that is how models indent.
function list(lines, at, depth) {
  const first = patterns.item.exec(lines[at]), items = [];
  if (!first) return undefined;
  let end = at;
  while (end < lines.length && !isRule(lines[end])) {
    const [mark, indent, number] = patterns.item.exec(lines[end]) ?? [];
    if (!mark || !number !== !first[2]) break;
    const start = end;
    end = endOfRun(lines, start + 1, (line, i) => isBlank(line) || indentOf(line) >= indent.length + 2 || isLazy(lines, i));
    items.push([lines[start].slice(mark.length), ...lines.slice(start + 1, end).map((line) => outdent(line, Math.max(mark.length, 2)))]);
  }
  const build = () => {
    const children = items.map((item) => listItem(item, depth));
    return first[2] ? withAttributes(el("ol", "", children), { start: Number(first[2]) }) : el("ul", "", children);
  };
  return { end, build };
}

const listItem = ([first, ...rest], depth) => el("li", "", nested([first.replace(/^\[ \] /, "☐ ").replace(/^\[x\] /i, "☑ "), ...rest], depth));

const cellsOf = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));

function table(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return undefined;
  const rules = cellsOf(lines[at + 1]);
  if (rules.length > maxColumns || !rules.every((cell) => /^:?-+:?$/.test(cell)) || rules.length !== cellsOf(lines[at]).length) return undefined;
  const end = endOfRun(lines, at + 2, (line) => line.includes("|") && !startsBlock(line));
  const alignments = rules.map((cell) => (!cell.endsWith(":") ? "" : cell.startsWith(":") ? "center" : "right"));
  const row = (tag, line) => el("tr", "", cellsOf(line).map((cell, i) => el(tag, alignments[i], inline(cell))));
  const build = () => {
    const body = el("tbody", "", lines.slice(at + 2, end).map((line) => row("td", line)));
    return withAttributes(el("div", "table", el("table", "", el("thead", "", row("th", lines[at])), body)), { tabindex: 0 });
  };
  return { end, build };
}

// paragraph is a heading if it is underlined. Its line breaks are kept, as people expect in a chat.
function paragraph(lines, at) {
  const underline = /^ {0,3}(?:(={3,})|-{3,})[ \t]*$/;
  const end = endOfRun(lines, at + 1, (line, i) => !isBlank(line) && !startsBlock(line) && !underline.test(line) && !table(lines, i));
  const text = () => lines.slice(at, end).map((line) => line.trim()).join("\n");
  const underlined = underline.exec(lines[end] ?? "");
  if (underlined) return { end: end + 1, build: () => headingOf(underlined[1] ? 1 : 2, text()) };
  return { end, build: () => withAttributes(el("p", "", inline(text())), { dir: "auto" }) };
}
