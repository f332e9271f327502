//go:build conformance

package conformance

import "testing"

func TestResponsesWithTheOfficialPythonClient(t *testing.T) {
	python := supplied(t, "CONFORMANCE_PYTHON")
	out, _, err := run(t.Context(), python, "responses_client.py", serveOnTwoWorkers(t, smolLM2)+"/v1", apiKey, smolLM2)
	must(t, err)
	t.Logf("%s", out)
}
