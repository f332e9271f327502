package protocol

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/devices"
)

// Errors that keep their identity across the wire.
var (
	ErrCapacity = errors.New("worker capacity is exhausted")
	ErrVersion  = errors.New("the protocol versions differ")
	// ErrNoLease means that the worker has dropped all that the client had there.
	ErrNoLease  = errors.New("the lease has ended")
	ErrDraining = errors.New("the worker is shutting down")
	ErrLink     = errors.New("the link to the next worker broke")
	// ErrResend asks for a weight again, with its hash taken anew.
	ErrResend = errors.New("the weight did not arrive as its hash says")
)

var codes = map[string]error{
	"capacity": ErrCapacity, "version": ErrVersion, "lease": ErrNoLease, "draining": ErrDraining,
	"link": ErrLink, "resend": ErrResend, "cancelled": context.Canceled,
	"memory": devices.ErrOutOfMemory, "freed": devices.ErrFreed, "index": devices.ErrIndex,
	"unsupported": devices.ErrUnsupported, "lost": devices.ErrLost,
}

// Error is an error that a worker reported.
type Error struct {
	Codes   []string `msgpack:"codes,omitempty"`
	Message string   `msgpack:"message"`
}

// Report returns err for the wire, or nil.
func Report(err error) *Error {
	if err == nil {
		return nil
	}
	const maxMessage = 4096 // characters, so that the report always fits a frame
	e := &Error{Message: fmt.Sprintf("%.*s", maxMessage, err)}
	for code, known := range codes {
		if errors.Is(err, known) {
			e.Codes = append(e.Codes, code)
		}
	}
	return e
}

func (e *Error) Error() string { return e.Message }

// Is matches the errors that the reported one matched.
func (e *Error) Is(target error) bool {
	return slices.ContainsFunc(e.Codes, func(code string) bool { return errors.Is(codes[code], target) })
}
