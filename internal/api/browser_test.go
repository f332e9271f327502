package api_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/tidwall/gjson"
)

// otherMachine is a name for loopback that Chromium does not trust as it does 127.0.0.1.
const otherMachine = "weft.test"

// newBrowser starts a headless Chromium that can reach only loopback, and returns its tab.
func newBrowser(t *testing.T) context.Context {
	var path string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "chrome"} {
		if path == "" {
			path, _ = exec.LookPath(name)
		}
	}
	if path == "" {
		t.Skip("there is no chromium or google-chrome on the PATH")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.StartTimeout(patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP "+otherMachine+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); stopBrowser(); cancel() })
	must(t, chromedp.Do(ctx))
	return ctx
}

// tab fails its test if the page logs anything, as it does for an exception or a breach of its policy.
type tab struct {
	*testing.T
	ctx context.Context
}

// visit sends a tab to an address. Tests take turns with one tab, since a new one is costly.
func visit(t *testing.T, ctx context.Context, address string) tab {
	listen, stop := context.WithCancel(ctx)
	messages := chromedp.Console(listen)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Source != "network" && m.Source != "recommendation" { // tests provoke some refusals
				t.Errorf("the console says: %s", m)
			}
		}
	})
	t.Cleanup(func() { stop(); listening.Wait() })
	// With the focus, a tab draws even while it is behind another.
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	must(t, err)
	b := tab{t, ctx}
	b.do(chromedp.EmulateViewport(1100, 600), chromedp.Navigate(address))
	return b
}

func (b tab) another(address string) tab {
	ctx, closeTab := chromedp.NewContext(b.ctx, chromedp.WithNewWindow(false))
	b.Cleanup(closeTab)
	must(b.T, chromedp.Do(ctx))
	return visit(b.T, ctx, address)
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	must(b.T, chromedp.Do(b.ctx, steps...))
}

// eval takes an expression, which may await.
func (b tab) eval(script string) string {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("(async () => String("+script+"))()", chromedp.EvalAwaitPromise))
	must(b.T, err)
	return value
}

func (b tab) await(script, want string, matches func(got, want string) bool) {
	b.Helper()
	for deadline := time.Now().Add(patience); !matches(b.eval(script), want); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%s is %q, want %q", script, b.eval(script), want)
		}
	}
}

func same(got, want string) bool { return got == want }

// want waits for a script to have a value.
func (b tab) want(script, value string) {
	b.Helper()
	b.await(script, value, same)
}

func visibleText(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent).join("|")`, selector)
}

// sees waits for text to be in the visible elements that match, joined by bars.
func (b tab) sees(selector, text string) {
	b.Helper()
	b.await(visibleText(selector), text, strings.Contains)
}

// seesOnly is sees for the whole of their text.
func (b tab) seesOnly(selector, text string) {
	b.Helper()
	b.want(visibleText(selector), text)
}

func (b tab) click(selector string) {
	b.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// write replaces a field's text.
func (b tab) write(selector, text string) {
	b.Helper()
	b.do(chromedp.WaitVisible(chromedp.CSS(selector)), chromedp.WaitEnabled(chromedp.CSS(selector)))
	b.eval(fmt.Sprintf(`(e => { e.focus(); e.select(); })(document.querySelector(%q))`, selector))
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text})
	must(b.T, err)
}

func (b tab) enter(selector, text string) {
	b.Helper()
	b.write(selector, text)
	b.do(chromedp.KeyEvent("\r"))
}

func (b tab) choose(selector, value string) {
	b.Helper()
	b.eval(fmt.Sprintf(`(e => { e.value = %q; for (const type of ["input", "change"]) e.dispatchEvent(new Event(type)); })(document.querySelector(%q))`, value, selector))
}

// prompter stands before a server and lets a test write the answers to chats.
type prompter struct {
	*testing.T
	url   string
	turns chan turn
}

// turn is a request for an answer, and the stream of that answer.
type turn struct {
	gjson.Result
	events chan string
	ended  <-chan struct{}
}

func newPrompter(t *testing.T, r *rig) prompter {
	target, err := url.Parse(r.url)
	must(t, err)
	p, mux, proxy := prompter{T: t, turns: make(chan turn, 8)}, http.NewServeMux(), httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = r.client.Transport, log.New(io.Discard, "", 0)
	mux.Handle("/", proxy)
	mux.HandleFunc(chatPath, func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		next := turn{gjson.ParseBytes(body), make(chan string, 8), request.Context().Done()}
		for p.turns <- next; ; {
			select {
			case event := <-next.events:
				fmt.Fprintf(w, "data: %s\n\n", event)
				_ = http.NewResponseController(w).Flush()
			case <-next.ended:
				return
			}
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	p.url = server.URL
	return p
}

// next returns the next request, whose messages must be these, written as role:text and joined by bars.
func (p prompter) next(want string) (next turn) {
	p.Helper()
	select {
	case next = <-p.turns:
	case <-time.After(patience):
		p.Fatalf("the page never sent %q", want)
	}
	var messages []string
	for _, m := range next.Get("messages").Array() {
		var texts []string
		for _, part := range m.Get("content").Array() {
			texts = append(texts, part.Str+part.Get("text").Str)
		}
		messages = append(messages, m.Get("role").Str+":"+strings.Join(texts, "+"))
	}
	if got := strings.Join(messages, "|"); got != want {
		p.Errorf("the page sent %q, want %q", got, want)
	}
	return next
}

func quoted(text string) string {
	literal, _ := json.Marshal(text) // a string always encodes
	return string(literal)
}

func (t turn) add(field, text string) {
	t.events <- `{"choices":[{"delta":{"` + field + `":` + quoted(text) + `}}]}`
}

func (t turn) finish(text string) {
	t.add("content", text)
	t.events <- `{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":3}}`
	t.events <- "[DONE]"
}
