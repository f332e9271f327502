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

// startLlamaServer returns a client whose requests all reach a llama-server that has loaded its model.
func startLlamaServer(t *testing.T, flags ...string) *http.Client {
	t.Helper()
	socket := filepath.Join(scratch, "llama-"+strconv.FormatInt(time.Now().UnixNano(), 36)+".sock")
	server := exec.CommandContext(t.Context(), filepath.Join(supplied(t, "LLAMA_BIN"), "llama-server"), append(flags, "--host", socket, "--threads", "1")...)
	var log bytes.Buffer
	server.Stderr = &log
	must(t, server.Start())
	ended := make(chan struct{})
	go func() { defer close(ended); _ = server.Wait() }()
	t.Cleanup(func() { <-ended }) // it was killed as the test ended
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if response, err := client.Get("http://localhost/health"); err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			return client
		}
		select {
		case <-ended:
			t.Fatalf("llama-server ended with %s:\n%s", server.ProcessState, log.Bytes()[max(0, log.Len()-2000):])
		default:
		}
	}
	t.Fatal("llama-server did not load in a minute")
	return nil
}

// askLlamaServer starts a llama-server with flags, and posts one request to it.
func askLlamaServer[Reply, Request any](t *testing.T, route string, question Request, flags ...string) (reply Reply) {
	t.Helper()
	body, err := json.Marshal(question)
	must(t, err)
	must(t, json.Unmarshal([]byte(askRoute(t, startLlamaServer(t, flags...), "http://localhost"+route, string(body)).Raw), &reply))
	return reply
}
