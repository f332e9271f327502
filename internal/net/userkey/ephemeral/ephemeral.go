// Package ephemeral keeps tests out of the real home folder. In a test binary that
// imports it, the user's key is a random one that is never stored.
package ephemeral

import (
	"github.com/weft/weft/internal/net/userkey"
	"github.com/weft/weft/rpc"
)

func init() {
	text, _ := rpc.NewKey().MarshalText() // never fails
	userkey.Ephemeral = string(text)
}
