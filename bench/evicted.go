package main

import (
	"context"
	"fmt"
	"log"
	"strings"
)

// evictedChat times the first token of both turns of a long chat. Between them another
// chat takes the whole cache. Nothing stays in the server's RAM, so the state comes from disk.
func evictedChat(ctx context.Context, r rig) (_ []comparison, err error) {
	const tokens, answerTokens = 3900, 8
	var running servers
	defer running.stop(&err)
	e, err := r.serveWeft(ctx, &running, arrangement{
		name: "weft", hosts: r.sharing(2), parallel: "layers", context: 4096,
		flags: []string{"--prefix-cache", "4GiB", "--prefix-cache-ram", "0"},
	})
	if err != nil {
		return nil, err
	}
	open := func(number int) ([]message, reply, error) {
		chat := []message{{"user", fmt.Sprint(number, strings.Repeat(" a", tokens))}}
		first, err := e.ask(ctx, question{Messages: chat, MaxTokens: answerTokens})
		return append(chat, message{"assistant", first.text}, message{"user", "And what happened next?"}), first, err
	}
	start := comparison{Figure: "evicted chat's first token, s", Against: "its first turn's", Target: 0.1}
	chat, first, err := open(0)
	for round := 1; round <= r.rounds && err == nil; round++ {
		other, othersFirst, err := open(round)
		if err != nil {
			return nil, err
		}
		second, err := e.ask(ctx, question{Messages: chat, MaxTokens: answerTokens})
		if err != nil {
			return nil, err
		}
		log.Printf("%d tokens started after %s, and once evicted %d after %s", first.PromptTokens, first.first, second.PromptTokens, second.first)
		start.Samples, start.References = append(start.Samples, second.first.Seconds()), append(start.References, first.first.Seconds())
		chat, first = other, othersFirst
	}
	return []comparison{start}, err
}
