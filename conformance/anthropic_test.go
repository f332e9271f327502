//go:build conformance

package conformance

import "testing"

func TestAnthropicsPythonClient(t *testing.T) {
	const key = "a-key-for-tests"
	python := supplied(t, "CONFORMANCE_PYTHON")
	out, _, err := run(t.Context(), python, "anthropic_client.py", serveOnTwoWorkers(t, key, smolLM2), key, smolLM2)
	must(t, err)
	t.Logf("%s", out)
}
