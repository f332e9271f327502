// Package wire speaks the RPC protocol of ggml and llama.cpp, as a client and as
// a server. It moves messages and names their numbers, and computes nothing.
//
// A request is a command byte, a 64-bit length and a body. A reply, for the
// commands that have one, is a length and a body. All is little-endian. The
// server states its version, and the client never states its own.
package wire

import (
	"fmt"
	"slices"
	"strings"
)

// Version is one version of the protocol: what its numbers mean.
type Version struct {
	Major, Minor, Patch uint8
	// Release is a release of ggml that speaks it.
	Release string

	lastCommand Command
	unanswered  []Command // the commands that have no reply
	// setFlags is how many bytes a [Set] has between its tensor and its offset. They
	// ask the server to cache the data on its disk, which weft neither asks nor does.
	setFlags  int
	ops       []Op
	functions map[Op][]Op
}

// The supported versions. All that differs between them is in this table.
var (
	V4 = &Version{
		Major: 4, Release: "0.12.0", ops: opsOfV4, functions: functionsOfV4,
		lastCommand: CmdRecompute, unanswered: []Command{CmdSet, CmdCompute, CmdRecompute},
	}
	V5 = &Version{
		Major: 5, Minor: 1, Release: "0.21.0", ops: opsOfV5, functions: functionsOfV4,
		lastCommand: CmdMemset, unanswered: V4.unanswered,
	}
	V7 = &Version{
		Major: 7, Release: "0.25.3", ops: opsOfV5, functions: functionsOfV7,
		lastCommand: CmdMemset, setFlags: 1,
		unanswered: []Command{CmdSet, CmdCompute, CmdRecompute, CmdFree, CmdClear, CmdInitTensor, CmdMemset},
	}
)

// Versions lists the supported versions, oldest first.
func Versions() []*Version { return []*Version{V4, V5, V7} }

// ParseVersion returns the supported version with a number such as "4.0.0". The
// patch counts too, since ggml raises it when it renumbers its ops.
func ParseVersion(number string) (*Version, error) {
	for _, v := range Versions() {
		if v.String() == number {
			return v, nil
		}
	}
	return nil, fmt.Errorf("version %.20q of ggml's RPC protocol is not supported: weft speaks %s", number, Supported())
}

// Supported names the supported versions, for messages.
func Supported() string {
	var names []string
	for _, v := range Versions() {
		names = append(names, fmt.Sprintf("%s (ggml %s)", v, v.Release))
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " and " + names[last]
}

func (v *Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// Has reports whether the version has a command.
func (v *Version) Has(c Command) bool { return c <= v.lastCommand }

// Answers reports whether a command has a reply in this version.
func (v *Version) Answers(c Command) bool { return !slices.Contains(v.unanswered, c) }

// Op names the operation with a number. One that the version lacks gets a name
// that no operation has.
func (v *Version) Op(code uint32) Op { return nameOf(v.ops, code, "op") }

// Code is an operation's number in this version.
func (v *Version) Code(op Op) (uint32, bool) {
	i := slices.Index(v.ops, op)
	return uint32(max(i, 0)), i >= 0
}

func nameOf(names []Op, code uint32, kind string) Op {
	if uint64(code) < uint64(len(names)) {
		return names[code]
	}
	return Op(fmt.Sprintf("%s number %d", kind, code))
}
