package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/graph"
)

// Command is the first byte of a request.
type Command uint8

// The commands, each with its request's body and then its reply's. A device is a
// uint32 index, and a buffer is a uint64 handle. Later versions leave out the empty
// replies: see [Version.Answers].
const (
	CmdAlloc       Command = iota // Alloc; Allocated
	CmdAlignment                  // a device; uint64
	CmdMaxSize                    // a device; uint64
	CmdBase                       // a buffer; the uint64 address of its first byte
	CmdFree                       // a buffer; empty
	CmdClear                      // Clear; empty
	CmdSet                        // Set and then the bytes; no reply
	CmdSetByHash                  // SetByHash; a bool, true if the server had the bytes
	CmdGet                        // Get; the bytes
	CmdCopy                       // Copy; a bool, true if it was done
	CmdCompute                    // a Graph; no reply
	CmdMemory                     // a device; Memory
	CmdInitTensor                 // Tensor; empty
	CmdAllocSize                  // AllocSize; uint64
	CmdHello                      // Hello; Welcome
	CmdDeviceCount                // empty; uint32
	CmdRecompute                  // a device, which repeats its last graph; no reply
	CmdMemset                     // Memset; empty
)

// The bodies of fixed size, field for field as on the wire.
type (
	// Hello offers faster transports. Zeros offer none.
	Hello struct{ Transports [24]byte }
	// Welcome states the server's version.
	Welcome struct {
		Major, Minor, Patch, _ uint8
		Transports             [24]byte
	}
	// Alloc asks for a buffer, whose contents are unspecified.
	Alloc struct {
		Device uint32
		Size   uint64
	}
	// Allocated has the Buffer 0 if there was no room.
	Allocated struct{ Buffer, Size uint64 }
	// Clear sets every byte of a buffer.
	Clear struct {
		Buffer uint64
		Value  uint8
	}
	// Set writes from an offset in a tensor. Later versions have flags between the two.
	Set struct {
		Tensor Tensor
		Offset uint64
	}
	// SetByHash is a Set of the bytes with a 64-bit FNV-1a hash.
	SetByHash struct {
		Tensor       Tensor
		Offset, Hash uint64
	}
	// Get reads a part of a tensor.
	Get struct {
		Tensor       Tensor
		Offset, Size uint64
	}
	// Memset sets every byte of a part of a tensor.
	Memset struct {
		Tensor       Tensor
		Offset, Size uint64
		Value        uint8
	}
	// Copy copies the bytes of one tensor to another of the same layout.
	Copy struct{ From, To Tensor }
	// Memory is a device's, in bytes.
	Memory struct{ Free, Total uint64 }
	// AllocSize asks how many bytes a device needs for a tensor.
	AllocSize struct {
		Device  uint32
		Tensor  Tensor
		Sources [MaxSources]Tensor
	}
)

// Limits on a [Graph].
const (
	MaxTensors    = graph.MaxNodes
	MaxGraphBytes = 12 + MaxTensors*(8+TensorBytes)
)

// Graph asks a device to compute nodes in order. Tensors describes them and all
// that they derive from, even what other graphs or servers compute.
type Graph struct {
	Device  uint32
	Nodes   []uint64 // IDs
	Tensors []Tensor
}

var wire = binary.LittleEndian

// Encode returns the body of a [CmdCompute].
func (g *Graph) Encode() []byte {
	body := make([]byte, 0, 12+8*len(g.Nodes)+TensorBytes*len(g.Tensors))
	body = wire.AppendUint32(wire.AppendUint32(body, g.Device), uint32(len(g.Nodes)))
	body = encode(body, g.Nodes)
	return encode(wire.AppendUint32(body, uint32(len(g.Tensors))), g.Tensors)
}

// GraphDevice reads only the device of an encoded graph.
func GraphDevice(body []byte) (uint32, error) {
	if len(body) < 12 {
		return 0, fmt.Errorf("a graph of %d bytes is cut short", len(body))
	}
	return wire.Uint32(body), nil
}

// DecodeGraph is the reverse of [Graph.Encode]. It checks only counts and sizes.
func DecodeGraph(body []byte) (*Graph, error) {
	device, err := GraphDevice(body)
	if err != nil {
		return nil, err
	}
	nodes, rest := int64(wire.Uint32(body[4:])), body[8:]
	if nodes > MaxTensors || int64(len(rest)) < 8*nodes+4 {
		return nil, fmt.Errorf("a graph of %d bytes claims %d nodes; the limit is %d", len(body), nodes, MaxTensors)
	}
	tensors, described := int64(wire.Uint32(rest[8*nodes:])), rest[8*nodes+4:]
	if tensors > MaxTensors || int64(len(described)) != tensors*TensorBytes {
		return nil, fmt.Errorf("a graph claims %d tensors in %d bytes; the limit is %d", tensors, len(described), MaxTensors)
	}
	g := &Graph{Device: device, Nodes: make([]uint64, nodes), Tensors: make([]Tensor, tensors)}
	if _, err := binary.Decode(rest, wire, g.Nodes); err != nil {
		return nil, err
	}
	_, err = binary.Decode(described, wire, g.Tensors)
	return g, err
}

// encode appends a message, which must be of fixed size or a slice of such.
func encode[M any](to []byte, message M) []byte {
	to, err := binary.Append(to, wire, message)
	if err != nil {
		panic(err) // only a type that is no message can fail
	}
	return to
}
