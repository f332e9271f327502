package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/net/userkey"
	"github.com/weft/weft/rpc"
)

func keygen(_ context.Context, s *cli.Output, _ []string) error {
	if err := makePrivate(os.Stdout); err != nil {
		return fmt.Errorf("the output file cannot be closed to other users (%w): save the key in your home folder", err)
	}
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

// makePrivate closes a file to other users. A shell creates one for `keygen > file`
// that usually everyone can read.
func makePrivate(f *os.File) error {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || userkey.IsPrivate(info) {
		return err
	}
	if err := f.Chmod(0o600); err != nil {
		return err
	}
	if info, err = f.Stat(); err == nil && !userkey.IsPrivate(info) {
		return errors.New("its file system keeps no permissions")
	}
	return err
}
