package api_test

import (
	"context"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/storage"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

const (
	markup   = "<img src=x onerror=alert(1)>"
	messages = ".message > .text"
)

var withImages = runner.Options{Images: true}

func seeingModel(t *testing.T) api.Model {
	path, err := synth.WriteTinyVision(t.TempDir(), "gemma3")
	must(t, err)
	return api.Model{ID: "vision", Open: func(context.Context) (*models.Model, error) { return models.Open(path, models.Options{}) }}
}

// restartLast starts the worker that stopLast stopped, with its name and address.
func (s *site) restartLast() {
	last := len(s.workers) - 1
	address := s.workers[last].Address().String()
	s.workers = s.workers[:last]
	s.start(address)
}

// The tests share one browser. Each has a port of its own, and so a store of its own.
func TestThePageInABrowser(t *testing.T) {
	browser, r := newBrowser(t), newRig(t, setup{})
	for name, test := range map[string]func(tab, prompter){
		"renders Markdown":                  rendersMarkdown,
		"keeps an answer through a reload":  keepsAnAnswerThroughAReload,
		"edits and regenerates":             editsAndRegenerates,
		"keeps what each of two tabs wrote": keepsWhatTwoTabsWrote,
	} {
		t.Run(name, func(t *testing.T) {
			p := newPrompter(t, r)
			test(visit(t, browser, p.url), p)
		})
	}
	t.Run("says when it cannot store", func(t *testing.T) { saysWhenItCannotStore(t, browser, newPrompter(t, r)) })
	t.Run("works on a phone, over plain HTTP, with a key", func(t *testing.T) { worksOnAPhone(t, browser) })
	t.Run("shows a move", func(t *testing.T) { showsAMove(t, browser) })
	t.Run("chats with real models and follows their workers", func(t *testing.T) { followsTheCluster(t, browser) })
}

func keepsAnAnswerThroughAReload(b tab, p prompter) {
	b.enter("#prompt", "one")
	answer := p.next("user:one")
	answer.add("reasoning_content", "Let me *think*.")
	b.seesOnly(".reasoning *", "Reasoning…")
	b.write("#prompt", "a draft")
	answer.add("content", "**Half** of")
	b.seesOnly(".assistant strong", "Half")
	b.do(chromedp.Reload())
	b.seesOnly(messages, "one|Half of")
	b.sees(".note", "cut off")
	b.want(`document.querySelector("#prompt").value`, "a draft")
	b.click(".reasoning summary")
	b.seesOnly(".reasoning em", "think")

	b.click("[data-action=continue]")
	if answer = p.next("user:one|assistant:**Half** of"); !answer.Get("continue_final_message").Bool() {
		b.Errorf("the request is %s", answer.Raw)
	}
	answer.finish(" it.")
	b.seesOnly(messages, "one|Half of it.")
	b.sees("#spoken", "Half of it.")
}

func editsAndRegenerates(b tab, p prompter) {
	b.sees("#state", "not loaded")
	b.click("#open-settings")
	b.write("[name=system]", "Be brief.")
	b.write("[name=temperature]", "0")
	b.choose("[name=reasoning_effort]", "none")
	b.click("#close-settings")
	b.enter("#prompt", "one")
	answer := p.next("system:Be brief.|user:one")
	if got := answer.Get("[temperature,reasoning_effort,top_p,seed]").Raw; got != `[0,"none"]` {
		b.Errorf("the settings sent are %s", got)
	}
	answer.finish("A")
	b.click("[data-action=again]")
	answer = p.next("system:Be brief.|user:one")
	answer.add("content", "B")
	b.seesOnly(messages, "one|B")
	b.write("#prompt", "two")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.sees(".note", "Stopped.")
	<-answer.ended
	b.click("[data-action=previous]")
	b.seesOnly(messages+", .versions", "one|A|1 of 2")

	b.enter("#prompt", "two")
	p.next("system:Be brief.|user:one|assistant:A|user:two").events <- `{"error":{"message":"it broke"}}`
	b.seesOnly(".note", "it broke")
	b.enter("#prompt", "three")
	p.next("system:Be brief.|user:one|assistant:A|user:two+three").finish("C")
	b.sees("#send", "Send")
	b.sees(messages, "C")

	b.click("[data-action=edit]")
	b.enter(".editor textarea", "uno")
	p.next("system:Be brief.|user:uno").finish("D")
	b.seesOnly(messages, "uno|D")
	b.click("[data-action=previous]")
	b.seesOnly(messages, "one|B")
}

func keepsWhatTwoTabsWrote(b tab, p prompter) {
	b.enter("#prompt", "one")
	p.next("user:one").finish("A")
	b.sees(".figures", "3 tokens")
	other := b.another(p.url)
	other.click("#chat-list a")
	other.seesOnly(messages, "one|A")

	b.click("[data-action=again]")
	first := p.next("user:one")
	other.enter("#prompt", "two")
	second := p.next("user:one|assistant:A|user:two")
	other.click("[data-action=more]")
	other.enter("#title", markup)
	first.finish("B")
	second.finish("C")
	b.seesOnly(messages+", #chat-list a", markup+"|one|B")
	b.seesOnly("#send", "Send")
	other.seesOnly(messages, "one|A|two|C")
	b.click("[data-action=previous]")
	b.seesOnly(messages, "one|A|two|C")
	other.click("[data-action=next]")
	other.seesOnly(messages, "one|B")

	b.enter("#prompt", "three")
	answer := p.next("user:one|assistant:A|user:two|assistant:C|user:three")
	other.deleteFirstChat()
	b.seesOnly(messages+", #chat-list a", "")
	<-answer.ended
	b.want(stored("messages"), "0")
}

func (b tab) deleteFirstChat() {
	b.eval("window.confirm = () => true")
	b.click("[data-action=more]")
	b.click("#delete-chat")
}

// stored is a script that counts the records in one of the database's stores.
func stored(store string) string {
	return fmt.Sprintf(`await new Promise(done => indexedDB.open("weft").onsuccess = ({target: {result: db}}) => {
		db.transaction(%q).objectStore(%[1]q).count().onsuccess = (e) => done(e.target.result);
		db.close();
	})`, store)
}

func saysWhenItCannotStore(t *testing.T, browser context.Context, p prompter) {
	b := visit(t, browser, p.url+"/healthz") // Chromium goes by the quota that it saw first
	limit := func(bytes float64) {
		_, err := chromedp.Call(b.ctx, storage.OverrideQuotaForOrigin, storage.OverrideQuotaForOriginParams{Origin: p.url, QuotaSize: &bytes})
		must(b.T, err)
	}
	limit(1)
	b.do(chromedp.Navigate(p.url))
	b.enter("#prompt", "one")
	p.next("user:one").finish("A")
	b.sees(".figures", "3 tokens")
	b.sees("#store-trouble", "storage is full")
	b.seesOnly(messages, "one|A")
	limit(1 << 30)
	b.eval(`document.querySelector("#save-again").click()`) // it is gone if a save that was under way has succeeded
	b.seesOnly("#store-trouble", "")
	b.want(stored("messages"), "2")

	b.eval(`await new Promise(done => indexedDB.open("weft", 2).onsuccess = (e) => done(e.target.result.close()))`)
	b.do(chromedp.Reload())
	b.sees("#store-trouble", "A newer weft")
	b.want(stored("messages"), "2")
}

func worksOnAPhone(t *testing.T, browser context.Context) {
	r := newRig(t, setup{key: "a-key-for-tests", Config: api.Config{Models: []api.Model{tinyModel(t, markup+strings.Repeat("long", 20), "llama")}}})
	p := newPrompter(t, r)
	b := visit(t, browser, strings.Replace(p.url, "127.0.0.1", otherMachine, 1))
	b.do(chromedp.EmulateViewport(360, 740, chromedp.EmulateTouch))
	b.want("isSecureContext", "false")
	b.sees("#login", "needs its API key")
	b.enter("#key", "wrong")
	b.sees("#login", "wrong")
	b.enter("#key", r.key)
	b.sees("#model", markup)

	code := "if x:\n\tprint('" + strings.Repeat("wide", 40) + "')"
	b.enter("#prompt", markup)
	b.want(`document.querySelector("#prompt").value`, markup+"\n") // a touch keyboard's Enter breaks the line
	b.click("#send")
	p.next("user:" + markup).finish(markup + strings.Repeat("word", 40) + "\n\n" + strings.Repeat("|column", 20) + "\n" + strings.Repeat("|-", 20) + "\n\n```python\n" + code + "\n```")
	b.sees(".figures", "3 tokens")
	b.sees(messages, markup+"|"+markup)
	b.want(`document.querySelectorAll("#app img, select img").length`, "0")
	b.click("[data-action=copy-code]")
	b.sees("#toast", "Copied.")
	b.click("#prompt")
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"paste"}})
	must(t, err)
	b.want(`document.querySelector("#prompt").value`, code)

	const fits = `["html", "#scroller", "#chats", "#cluster"].map(s => document.querySelector(s)).every(e => e.scrollWidth <= Math.min(e.clientWidth, 360))`
	b.want(fits, "true")
	b.click("#toggle-cluster")
	b.seesOnly(messages+", #nodes .name", "coordinator|w0|w1")
	b.want(fits, "true")
	b.click("#toggle-chats")
	b.want(fits, "true")
	b.click("#chat-list a")
	b.sees(messages, markup)
	b.want(`[...document.querySelectorAll("button")].filter(e => !e.textContent && !e.ariaLabel).length`, "0")

	const background = "getComputedStyle(document.body).backgroundColor"
	backgroundIn := func(scheme string) string {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(t, err)
		return b.eval(background)
	}
	light := backgroundIn("light")
	if backgroundIn("dark") == light {
		t.Errorf("both themes have the background %s", light)
	}
	b.choose("#theme", "light")
	b.want(background, light)
}

func pictureFile(t *testing.T, width, height int) string {
	m, path := image.NewGray(image.Rect(0, 0, width, height)), filepath.Join(t.TempDir(), "picture.png")
	_, _ = rand.NewChaCha8([32]byte{}).Read(m.Pix)
	f, err := os.Create(path)
	must(t, err)
	must(t, png.Encode(f, m))
	must(t, f.Close())
	return path
}

func followsTheCluster(t *testing.T, browser context.Context) {
	s := newSite(t, 2, cluster.Config{Parallel: split.Layers}, worker.Config{Private: true, Memory: 256 << 20})
	offered := []api.Model{tinyModel(t, "embed", "bert"), tinyModel(t, "text", "llama"), seeingModel(t)}
	r := newRig(t, setup{Config: api.Config{Cluster: s.Cluster, Models: offered, Loading: withImages}})
	b := visit(t, browser, r.url)
	b.want(`[...document.querySelector("#model").options].map(o => o.value)`, "text,vision")
	b.sees("#models", "embedding model")
	b.click("#open-settings")
	b.enter("[name=max_tokens]", "3")
	b.choose("#model", "vision")
	b.do(chromedp.WaitVisible(chromedp.CSS("#attach")), chromedp.SetUploadFiles(chromedp.CSS("#files"), []string{pictureFile(t, 4096, 64), saved(t, []byte("text"))}))
	b.sees("#toast", "model.gguf is not an image")
	b.eval(`await new Promise(done => Object.assign(document.createElement("canvas"), {width: 7}).toBlob(blob => {
		const data = new DataTransfer();
		data.items.add(new File([blob], "x.png", {type: blob.type}));
		document.querySelector("#prompt").dispatchEvent(new ClipboardEvent("paste", {clipboardData: data}));
		done(window.dispatchEvent(new DragEvent("drop", {dataTransfer: data})));
	}))`)
	b.want(`document.querySelectorAll("#attached img").length`, "3")
	b.click(`#attached [data-index="2"]`)
	b.enter("#prompt", "what is")
	b.sees(".figures", "first in")
	b.do(chromedp.Reload())
	b.want(`[...document.querySelectorAll(".user img")].map(e => e.naturalWidth)`, "2048,7")
	b.sees(".share", "image encoder")
	b.click("[data-action=edit]")
	b.click(".editor [data-action=close]")
	b.click("[data-action=resend]")
	b.want(`[...document.querySelectorAll(".user img")].map(e => e.naturalWidth)`, "7")
	b.sees(".figures", "first in")

	b.choose("#model", "text")
	b.sees("#draft-note", "does not read images")
	b.want(`document.querySelector("#attach").hidden`, "true")
	b.enter("#prompt", "and now")
	b.sees(".figures", "text · ")
	b.seesOnly("#state", "ready")
	b.sees(".link", "256 B to w1")
	b.sees(".memory", "Memory: 256 MiB")
	b.sees(".share", "text takes")
	b.sees(".share", "The mirror of text takes")
	b.sees(".gauge", "layers 0–1")

	s.stopLast()
	b.seesOnly("#state", "interrupted")
	b.sees("#model-trouble", "on w1 was lost")
	b.sees("#news", "Worker w1 was lost")
	b.seesOnly(".lost .name, #summary", "1 connected · 1 lost|w1")
	s.restartLast()
	b.sees("#news", "Worker w1 came back")
	b.seesOnly("#state, #summary", "interrupted|2 connected")
	b.enter("#prompt", "again")
	b.seesOnly("#state", "ready")
	for _, w := range s.workers {
		must(t, w.Close())
	}
	b.seesOnly("#state", "no workers")
	b.want(`performance.getEntriesByType("resource").every(e => e.name.startsWith(location.origin))`, "true")
	r.stop()
	b.seesOnly("#state", "offline")
	b.seesOnly("#cluster .pill", "")
	b.sees(messages, "what is")
}

func TestThePageMayLoadNothingFromElsewhere(t *testing.T) {
	policy := newRig(t, setup{}).ok("/", "").header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") || strings.Contains(policy, "http") ||
		strings.Contains(policy, "*") || !strings.Contains(policy, "frame-ancestors 'none'") {
		t.Errorf("the policy is %q", policy)
	}
}
