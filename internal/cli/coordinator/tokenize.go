package coordinator

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func tokenize(ctx context.Context, s *cli.Tokenize, _ []string) error {
	path, err := modelFiles{Model: cli.Model{Source: s.Source}}.locate(ctx, func(path string) (int64, error) {
		_, err := modelfile.OpenTokenizer(path)
		return 0, err
	}, nil)
	if err != nil {
		return err
	}
	tok, err := modelfile.OpenTokenizer(path)
	if err != nil {
		return err
	}
	// Every byte counts here, so the text is taken as it is.
	text, err := readText(os.Stdin, "standard input")
	if err != nil {
		return err
	}
	tokens := append([]int32{}, tok.Encode(text, tokenizer.Options{})...)
	if s.JSON {
		return cli.PrintJSON(struct {
			Tokens []int32 `json:"tokens"`
		}{tokens})
	}
	_, err = fmt.Println(strings.Trim(fmt.Sprint(tokens), "[]"))
	return err
}
