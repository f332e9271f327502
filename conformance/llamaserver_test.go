//go:build conformance

package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// askLlamaServer starts a llama-server with flags, and posts one request to it.
func askLlamaServer[Reply, Request any](t *testing.T, route string, question Request, flags ...string) (reply Reply) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	socket := filepath.Join(scratch, "llama-"+strconv.FormatInt(time.Now().UnixNano(), 36)+".sock")
	server := exec.CommandContext(ctx, filepath.Join(supplied(t, "LLAMA_BIN"), "llama-server"), append(flags, "--host", socket, "--threads", "1")...)
	must(t, server.Start())
	defer func() { stop(); _ = server.Wait() }()
	client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	body, err := json.Marshal(question)
	must(t, err)
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) { // until it has loaded
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+route, bytes.NewReader(body))
		must(t, err)
		response, err := client.Do(request)
		if err != nil {
			continue
		}
		err = json.NewDecoder(response.Body).Decode(&reply)
		must(t, response.Body.Close())
		if err == nil && response.StatusCode == http.StatusOK {
			return reply
		}
	}
	t.Fatalf("llama-server did not answer %s in a minute", route)
	return reply
}
