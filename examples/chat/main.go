// Chat streams a language model's answer from two workers on this machine.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/llm"
)

func main() {
	ctx := context.Background()
	workers, err := cluster.Local(ctx, 2)
	if err != nil {
		log.Panic(err)
	}
	defer workers.Close()
	model, err := llm.Load(ctx, workers, "HuggingFaceTB/SmolLM2-135M-Instruct", llm.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()
	chat := llm.Request{Messages: []llm.Message{{Role: llm.User, Content: "Why is the sky blue?"}}, MaxTokens: 100}
	if _, err := model.Chat(ctx, chat, func(d llm.Delta) { fmt.Print(d.Content) }); err != nil {
		log.Panic(err)
	}
}
