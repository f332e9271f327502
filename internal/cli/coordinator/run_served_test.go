package coordinator

import (
	"strings"
	"testing"
	"time"
)

const servedStream = `: keep-alive

data: {"choices":[{"delta":{"reasoning_content":"Hm."},"finish_reason":null}]}

data: {"choices":[{"delta":{"content":"Blue"},"finish_reason":"length"}]}

`

func TestAServersAnswerIsWholeOnlyWithItsUsage(t *testing.T) {
	for ending, failure := range map[string]string{
		`data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2}}`: "",
		`data: {"error":{"message":"a worker was lost"}}`:                        "a worker was lost",
		`data: {"choi`: "its answer broke off",
	} {
		c, got := &completion{shown: newDisplay(true)}, ""
		if err := readServed(strings.NewReader(servedStream+ending), time.Now(), c); err != nil {
			got = err.Error()
		}
		if got != failure || c.Text.String() != "Blue" || c.Reasoning.String() != "Hm." || (c.generated == 2) != (failure == "") {
			t.Errorf("%s gave %q, %q, %d tokens and the error %q", ending, &c.Reasoning, &c.Text, c.generated, got)
		}
	}
}

func FuzzReadServed(f *testing.F) {
	f.Add(servedStream)
	f.Fuzz(func(t *testing.T, stream string) {
		if readServed(strings.NewReader(stream), time.Now(), &completion{shown: newDisplay(true)}) == nil && !strings.Contains(stream, "{") {
			t.Error("a stream with no event was taken for an answer")
		}
	})
}
