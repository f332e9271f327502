package coordinator

import (
	"context"
	"fmt"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/rpc"
)

func keygen(_ context.Context, s *cli.Output, _ []string) error {
	key := rpc.NewKey()
	if s.JSON {
		return cli.PrintJSON(struct {
			Key rpc.Key `json:"key"`
		}{key})
	}
	text, err := key.MarshalText()
	if err == nil {
		_, err = fmt.Printf("%s\n", text)
	}
	return err
}
