//go:build conformance

package conformance

import "testing"

func TestOllamasPythonClient(t *testing.T) {
	url := serveOnTwoWorkers(t, "chat="+smolLM2, "embed=sentence-transformers/all-MiniLM-L6-v2")
	out, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), "ollama_client.py", url, apiKey)
	must(t, err)
	t.Logf("%s", out)
}
