package pair

import (
	"encoding/hex"

	"github.com/weft/weft/rpc"
)

// The guest sends a request, the inviter a response, and the guest then a receipt.

type request struct {
	Protocol int `msgpack:"protocol"`
	// Cluster is the fingerprint of the cluster that the guest is in already, if any.
	Cluster string `msgpack:"cluster,omitempty"`
}

type response struct {
	Refusal    string   `msgpack:"refusal,omitempty"`
	Key        string   `msgpack:"key,omitempty"`
	WorkerPort uint16   `msgpack:"worker_port,omitempty"`
	Others     []string `msgpack:"others,omitempty"`
}

type receipt struct {
	// Worker is the address of the guest's worker, if it has started one.
	Worker string `msgpack:"worker,omitempty"`
}

// fingerprint is empty for the zero key.
func fingerprint(key rpc.Key) string {
	if key.IsZero() {
		return ""
	}
	return hex.EncodeToString(key.Derive("pairing fingerprint"))
}
