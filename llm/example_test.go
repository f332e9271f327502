package llm_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/llm"
)

// A chat with tools goes round until a reply makes no call.
func ExampleModel_Chat() {
	ctx := context.Background()
	workers, err := cluster.Local(ctx, 1)
	if err != nil {
		log.Panic(err)
	}
	defer workers.Close()
	model, err := llm.Load(ctx, workers, "model.gguf", llm.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	chat := llm.Request{
		Messages: []llm.Message{{Role: llm.User, Content: "What time is it?"}},
		Tools:    []llm.Tool{{Name: "clock", Description: "Tells the time.", Parameters: json.RawMessage(`{"type": "object"}`)}},
	}
	for {
		reply, err := model.Chat(ctx, chat, func(d llm.Delta) { fmt.Print(d.Content) })
		if err != nil {
			log.Panic(err)
		}
		if len(reply.ToolCalls) == 0 || reply.Truncated {
			return
		}
		chat.Messages = append(chat.Messages, reply.Message)
		for _, call := range reply.ToolCalls {
			chat.Messages = append(chat.Messages, llm.Message{Role: llm.ToolResult, ToolCallID: call.ID, Content: time.Now().Format(time.Kitchen)})
		}
	}
}
