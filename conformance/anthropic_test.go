//go:build conformance

package conformance

import "testing"

func TestAnthropicsPythonClient(t *testing.T) {
	python := supplied(t, "CONFORMANCE_PYTHON")
	out, _, err := run(t.Context(), python, "anthropic_client.py", serveOnTwoWorkers(t, smolLM2), apiKey, smolLM2)
	must(t, err)
	t.Logf("%s", out)
}
