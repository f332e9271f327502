package main

import (
	"strings"
	"testing"
	"time"
)

func TestAReplyIsTimedFromItsFirstTextToItsLast(t *testing.T) {
	var now time.Duration
	tick := func() time.Duration { now += time.Second; return now }
	r, err := readReply(strings.NewReader(`data: {"choices":[{"delta":{"role":"assistant"}}]}

data: {"choices":[{"delta":{"content":"a"}}]}

data: {"choices":[{"text":"b"}]}

data: {"choices":[{"text":"c"}],"usage":{"prompt_tokens":7,"completion_tokens":5}}

data: {"choices":[]}

data: [DONE]
`), tick)
	if err != nil || r.text != "abc" || r.first != time.Second || r.decodeRate() != 2 {
		t.Errorf("got %+v, %v", r, err)
	}
	if _, err := readReply(strings.NewReader(`data: {"error":{"message":"lost"}}`), tick); err == nil {
		t.Error("an error in the stream passed")
	}
}
