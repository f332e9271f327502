package api_test

import (
	"math/rand/v2"
	"strings"
)

// markdownTools gives a page render(text, step), which streams a text in pieces of that length, and
// outline(element), its markup with only the attributes and elements that carry meaning.
const markdownTools = `await import("./assets/markdown.js").then(({showMarkdown}) => {
	window.render = (text, step = text.length) => {
		const box = document.createElement("div");
		for (let end = step; end < text.length + step; end += step) showMarkdown(box, text.slice(0, end));
		return box;
	};
	window.outline = (e) => [...e.childNodes].map(n => n.data ?? (
		n.matches("figcaption") ? "" : n.matches("span, div, figure, thead, tbody, pre code") ? outline(n) : n.matches("br, hr") ? "<" + n.localName + ">" :
		"<" + [n.localName, n.href, n.start > 1 && n.start, n.className].filter(Boolean).join(" ") + ">" + outline(n) + "</>")).join("");
})`

var markdownCases = map[string]string{
	"# A\nb\nc\n\nd\n===":                        "<h3>A</><p>b<br>c</><h3>d</>",
	"a\r\n\r\n* * *\r\n## b ##":                  "<p>a</><hr><h4>b</>",
	"*a* **b** ***c*** ~~d~~ **e *f* g**":        "<p><em>a</> <strong>b</> <em><strong>c</></> <del>d</> <strong>e <em>f</> g</></>",
	`2*3*4, a * b, snake_case_name, \*c\*, ~5~`:  "<p>2*3*4, a * b, snake_case_name, *c*, ~5~</>",
	"`*a*` `` b`c `` `open":                      "<p><code>*a*</> <code>b`c</> `open</>",
	`\(a_1 *b* c\) and $$\{x\}$$`:                `<p>\(a_1 *b* c\) and $$\{x\}$$</>`,
	"```go\n\tx := \"<b>\" // *c*\n\n```\nafter": "<pre>\tx := \"<b>\" // *c*\n</><p>after</>",
	"````md\n```\nunclosed":                      "<pre>```\nunclosed</>",
	"    indented\n\nb":                          "<pre>indented</><p>b</>",
	"3. a\n  - b\n\n4. c\n   ```\n   d\n   ```":  "<ol 3><li><p>a</><ul><li><p>b</></></></><li><p>c</><pre>d</></></>",
	"a:\n- [x] b\nc\n- [ ] d":                    "<p>a:</><ul><li><p>☑ b<br>c</></><li><p>☐ d</></></>",
	"> a\n> > b\n\nc":                            "<blockquote><p>a</><blockquote><p>b</></></><p>c</>",
	"t\n| a | b |\n|---|--:|\n| `\\|` | 2 |":     "<p>t</><table><tr><th>a</><th right>b</></><tr><td><code>|</></><td right>2</></></>",

	"[a *b*](https://x.test/(c) \"t\") [1]":                                                    "<p><a https://x.test/(c)>a <em>b</></> [1]</>",
	"(see https://x.test/a_b_c). <mailto:a@b>":                                                 "<p>(see <a https://x.test/a_b_c>https://x.test/a_b_c</>). <a mailto:a@b>mailto:a@b</></>",
	"![cat](https://x.test/cat.png)":                                                           "<p><a https://x.test/cat.png>Image: cat</></>",
	"[a](javascript:alert(1)) [b](/status) [c](<JavaScript:x>) ![d](data:image/png;base64,AA)": "<p>[a](javascript:alert(1)) [b](/status) [c](<JavaScript:x>) ![d](data:image/png;base64,AA)</>",
	"<script>alert(1)</script> &lt;b&gt; &#65; &nope;":                                         "<p><script>alert(1)</script> <b> A &nope;</>",
}

func rendersMarkdown(b tab, _ prompter) {
	b.eval(markdownTools)
	for text, want := range markdownCases {
		if got := b.eval(`[1, undefined].map(step => outline(render(` + quoted(text) + `, step))).join("\0")`); got != want+"\x00"+want {
			b.Errorf("%q, streamed and whole, gives %q, want %q", text, got, want)
		}
	}

	// Whatever the text, streaming ends as the whole does, no word is lost, and nothing can run or load.
	pieces := strings.Split("Q,Q, , ,\n,\n,\n\n,\t,*,**,_,~~,`,```,# ,> ,- ,1. ,|,|-|,[,![,],](http://x),](javascript:x),\\,\\(,\\),$$,<img src=x>,&#60;,---", ",")
	random, texts := rand.New(rand.NewPCG(1, 1)), make([]string, 300)
	for i := range texts {
		for range 30 {
			texts[i] += pieces[random.IntN(len(pieces))]
		}
		texts[i] = quoted(texts[i])
	}
	if bad := b.eval(`JSON.stringify([` + strings.Join(texts, ",") + `].filter(text => {
		const whole = render(text), words = (s) => s.split("Q").length;
		return render(text, 7).innerHTML !== whole.innerHTML || (!text.includes("` + "```" + `") && words(whole.textContent) !== words(text)) ||
			whole.querySelector("img, [src], a:not([href^='http:'][rel~=noopener])");
	}))`); bad != "[]" {
		b.Errorf("these go wrong: %s", bad)
	}

	// A model that repeats one mark must not overflow the stack.
	for _, mark := range []string{"> ", "- ", "*a ", "*", "[", "[a](", "`", "\\("} {
		b.want(`render(`+quoted(mark)+`.repeat(20000) + "Q" + "* a*".repeat(500)).textContent.includes("Q")`, "true")
	}
}
