package api_test

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/weft/weft/internal/api"
)

// browser is a tab of headless Chromium that can reach only loopback.
type browser struct {
	*testing.T
	tab context.Context
}

func newBrowser(t *testing.T) browser {
	var path string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "chrome"} {
		if path == "" {
			path, _ = exec.LookPath(name)
		}
	}
	if path == "" {
		t.Skip("there is no chromium or google-chrome on the PATH")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.StartTimeout(patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	tab, closeTab := chromedp.NewContext(ctx)
	messages := chromedp.Console(tab)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Source != "network" { // the test provokes some refusals
				t.Errorf("the console says: %s", m)
			}
		}
	})
	t.Cleanup(func() { closeTab(); stopBrowser(); cancel(); listening.Wait() })
	return browser{t, tab}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	must(b.T, chromedp.Do(b.tab, steps...))
}

func (b browser) eval(script string) string {
	b.Helper()
	value, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+script+")"))
	must(b.T, err)
	return value
}

// want waits for a script's value to contain text.
func (b browser) want(script, text string) {
	b.Helper()
	for deadline := time.Now().Add(patience); !strings.Contains(b.eval(script), text); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%s is %q, want %q in it", script, b.eval(script), text)
		}
	}
}

func (b browser) sees(selector, text string) {
	b.Helper()
	b.want(fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent).join("|")`, selector), text)
}

func (b browser) enter(selector, text string) {
	b.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS(selector), text+"\r"))
}

func (b browser) background(scheme string) string {
	_, err := chromedp.Call(b.tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	must(b.T, err)
	return b.eval("getComputedStyle(document.body).backgroundColor")
}

func TestThePageInABrowser(t *testing.T) {
	const markup = "<img src=x onerror=alert(1)>"
	b := newBrowser(t)
	r := newRig(t, setup{key: "a-key-for-tests", Config: api.Config{Models: []api.Model{tinyModel(t, markup, "llama")}}})
	b.do(chromedp.Navigate(r.url))
	b.sees("#login", "needs its API key")
	b.enter("#key", "wrong")
	b.sees("#login", "wrong")
	b.enter("#key", r.key)
	b.sees("#nodes .name", "coordinator|w0|w1")
	b.sees("#state", "unloaded")
	b.sees("#model", markup)

	// A schema makes the model answer in markup too.
	b.eval(`(real => window.fetch = (url, init) => real(url, !init.body ? init : {...init, body: JSON.stringify({...JSON.parse(init.body),
		response_format: {type: "json_schema", json_schema: {schema: {const: ` + strconv.Quote(markup) + `}}}})}))(fetch)`)
	b.enter("#prompt", markup)
	b.sees(".user", markup)
	b.sees(".figures", "tokens")
	b.sees(".assistant .text", markup)
	if got := b.eval(`document.querySelectorAll("main img, select img").length`); got != "0" {
		t.Errorf("text became %s elements", got)
	}
	b.sees("#state", "ready")
	b.sees(".link", "256 B/token → w1")
	b.want(`[...new Set([...document.querySelectorAll(".layers .held")].map(e => [...e.parentNode.children].indexOf(e)))]`, "0,1,2,3")

	r.gate.passes.Store(0)
	b.enter("#prompt", "again")
	b.sees("#active", "1")
	b.do(chromedp.Click(chromedp.CSS("#send")))
	b.sees(".assistant", "Stopped.")
	b.sees("#active", "0")
	r.gate.open()

	if light, dark := b.background("light"), b.background("dark"); light == dark {
		t.Errorf("both themes have the background %s", light)
	}
	b.do(chromedp.EmulateViewport(360, 740))
	b.want("document.documentElement.scrollWidth <= 360", "true")
	b.want(`performance.getEntriesByType("resource").every(e => e.name.startsWith(location.origin))`, "true")
	r.stop()
	b.sees("#state", "offline")
}

func TestThePageMayLoadNothingFromElsewhere(t *testing.T) {
	policy := newRig(t, setup{}).ok("/", "").header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") || !strings.Contains(policy, "frame-ancestors 'none'") {
		t.Errorf("the policy is %q", policy)
	}
}
