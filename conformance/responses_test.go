//go:build conformance

package conformance

import "testing"

func TestResponsesWithTheOfficialPythonClient(t *testing.T) {
	const key = "a-key-for-tests"
	python := supplied(t, "CONFORMANCE_PYTHON")
	out, _, err := run(t.Context(), python, "responses_client.py", serveOnTwoWorkers(t, key, smolLM2)+"/v1", key, smolLM2)
	must(t, err)
	t.Logf("%s", out)
}
