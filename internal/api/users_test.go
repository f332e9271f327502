package api_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/api/keys"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
)

func anyKey(string) error { return nil }

// usersRig returns one server as Alice, Bob and an admin see it.
func usersRig(t *testing.T, cfg api.Config) (alice, bob, admin *rig) {
	path := filepath.Join(t.TempDir(), "api.keys")
	must(t, os.WriteFile(path, []byte("alice: key-of-alice-012345\nbob: key-of-bob-012345\nops: key-of-ops-012345 admin\n"), 0o600))
	var err error
	cfg.Keys, err = keys.Open(path, anyKey)
	must(t, err)
	r := newRig(t, setup{Config: cfg})
	as := func(name string) *rig {
		view := *r
		view.key = "key-of-" + name + "-012345"
		return &view
	}
	return as("alice"), as("bob"), as("ops")
}

var keySeries = regexp.MustCompile(`(?m)^weft_serve_key_.*$`)

func TestEachKeyHasItsOwnCacheAndSeesOnlyItsOwnUsage(t *testing.T) {
	alice, bob, admin := usersRig(t, api.Config{})
	body := `{"prompt":[` + strings.Repeat("50,", 99) + `50],"max_tokens":3,"ignore_eos":true,"temperature":0`
	var cached []int64
	for _, r := range []*rig{alice, bob, alice} {
		cached = append(cached, r.ok(textPath, body+"}").Get("usage.prompt_tokens_details.cached_tokens").Int())
	}
	if want := []int64{0, 0, 99}; !slices.Equal(cached, want) {
		t.Errorf("they found %v tokens in the cache, want %v", cached, want)
	}
	alice.stream(textPath, `{"prompt":[60,61],"n":2,"max_tokens":4,"ignore_eos":true,`+streamed+"}").rest("")
	embedded := bob.ok(embedPath, `{"model":"embed","input":["a","b c"]}`).Get("usage.prompt_tokens").Int()
	bob.call(textPath, "{")
	hers := []string{
		`weft_serve_key_requests_total{key="alice",route="/v1/completions",status="200"} 3`,
		`weft_serve_key_prompt_tokens_total{key="alice"} 202`,
		`weft_serve_key_cached_tokens_total{key="alice"} 99`,
		`weft_serve_key_generated_tokens_total{key="alice"} 14`,
	}
	his := []string{
		`weft_serve_key_requests_total{key="bob",route="/v1/completions",status="400"} 1`,
		`weft_serve_key_prompt_tokens_total{key="bob"} ` + strconv.FormatInt(100+embedded, 10),
		`weft_serve_key_cached_tokens_total{key="bob"} 0`,
	}
	for r, want := range map[*rig][]string{alice: hers, bob: his, admin: slices.Concat(hers, his)} {
		// A request is counted a moment after its last byte.
		eventually(t, r.key+" sees "+strings.Join(want, ", "), func() bool {
			got := keySeries.FindAllString(r.ok("/metrics", "").text, -1)
			return !slices.ContainsFunc(want, func(line string) bool { return !slices.Contains(got, line) })
		})
	}
	for _, path := range []string{"/metrics", "/status"} {
		if text := bob.ok(path, "").text; strings.Contains(text, "alice") || strings.Contains(text, "key-of") {
			t.Errorf("Bob's %s has Alice's name or a key:\n%s", path, text)
		}
	}
	if got := bob.call("/v1/models", "", "Authorization", "Bearer bob"); got.status != http.StatusUnauthorized {
		t.Errorf("a name in place of its key got %d", got.status)
	}
}

func TestTheTokensOfAClientThatHangsUpAreCounted(t *testing.T) {
	alice, _, _ := usersRig(t, api.Config{})
	answer := alice.stream(textPath, greedy(1<<20, streamed, `"ignore_eos":true`))
	answer.next()
	must(t, answer.Close())
	counted := regexp.MustCompile(`key_generated_tokens_total\{key="alice"\} [1-9]`)
	eventually(t, "its tokens are counted", func() bool { return counted.MatchString(alice.ok("/metrics", "").text) })
}

func TestOneKeysFullQueueDoesNotKeepAnotherOut(t *testing.T) {
	alice, bob, _ := usersRig(t, api.Config{Queue: 2, Loading: runner.Options{Limits: nn.Limits{Sequences: 2}}})
	alice.ok(textPath, greedy(1))
	alice.gate.passes.Store(0)
	long := greedy(200, streamed, `"ignore_eos":true`)
	for range 4 {
		alice.stream(textPath, long)
	}
	if got := alice.call(textPath, long); got.status != http.StatusTooManyRequests {
		t.Fatalf("her fifth request got %d", got.status)
	}
	his := bob.stream(textPath, greedy(2, streamed))
	// These runs are too few for any of her answers to end.
	alice.gate.passes.Store(100)
	if his.rest("choices.0.text"); !his.done {
		t.Error("his answer did not end")
	}
	alice.gate.open()
}
