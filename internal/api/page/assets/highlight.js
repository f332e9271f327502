// Colours for code: comments, strings, numbers and the keywords that languages share.
// It changes no character, so a wrong guess costs only a colour.

import { el } from "./dom.js";

const maxLength = 50_000;

const keywords = new Set(`and as async await break case catch chan class const continue def default defer do done elif else enum esac except
  export extends false False fi finally fn for from func function go if impl import in interface is lambda let match mut namespace new nil None
  not null or package pass private pub public raise range return select static struct switch then throw trait true True try type use using var
  void while with yield SELECT FROM WHERE JOIN ON GROUP ORDER BY AS AND OR NOT INSERT INTO VALUES UPDATE SET DELETE CREATE TABLE`.split(/\s+/));

const syntaxes = [
  [/(?<!\S)#.*/, "bash dockerfile make makefile perl py python r rb ruby sh shell toml yaml yml zsh"],
  [/\/\/.*|\/\*[^]*?(?:\*\/|$)/, "c c++ cpp cs csharp go golang java javascript js json jsx kotlin php rs rust scala swift ts tsx typescript zig"],
  [/--.*/, "haskell lua sql"],
].map(([comment, names]) => ({
  names: names.split(" "),
  pattern: new RegExp(String.raw`(${comment.source})|("""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"?|(?<![&<])'(?:\\.|[^'\\\n]){0,200}')|(\d[\w.]*)|\w+`, "g"),
}));

export function highlight(code, language) {
  const syntax = syntaxes.find(({ names }) => names.includes(language.toLowerCase()));
  if (!syntax || code.length > maxLength) return [code];
  const nodes = [];
  let at = 0;
  for (const { 0: text, 1: comment, 2: string, 3: number, index } of code.matchAll(syntax.pattern)) {
    const kind = (comment && "comment") || (string && "string") || (number && "number") || (keywords.has(text) && "keyword");
    if (!kind) continue;
    nodes.push(code.slice(at, index), el("span", kind, text));
    at = index + text.length;
  }
  return [...nodes, code.slice(at)];
}
