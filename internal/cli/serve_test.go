package cli_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestServeScripts(t *testing.T) {
	model := writeModel(t)
	down := httptest.NewServer(http.NotFoundHandler())
	down.Close()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/serve", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			home := filepath.Join(env.WorkDir, "home")
			for name, value := range map[string]string{
				"MODEL": model, "HOME": home, "LocalAppData": home, "AppData": home,
				"HF_ENDPOINT": down.URL, "WEFT_THREADS": "1", "WEFT_WORKER_TIMEOUT": "20s",
			} {
				env.Setenv(name, value)
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": await, "call": call},
	})
}

// call URL [BODY] prints the status and body of a GET or a POST, which has $KEY as its API key.
func call(ts *testscript.TestScript, _ bool, args []string) {
	method, body := http.MethodGet, ""
	if len(args) > 1 {
		method, body = http.MethodPost, args[1]
	}
	request, err := http.NewRequest(method, args[0], strings.NewReader(body))
	ts.Check(err)
	request.Header.Set("Authorization", "Bearer "+ts.Getenv("KEY"))
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	ts.Check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	ts.Check(err)
	fmt.Fprintf(ts.Stdout(), "%d %s", response.StatusCode, text)
}
