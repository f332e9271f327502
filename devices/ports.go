package devices

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// Receive asks ports for an input and checks its size.
func Receive(ports Ports, input *graph.Node, params []int64) ([]byte, error) {
	data, err := ports.Receive(input)
	if want := input.Shape().At(params).Bytes(input.Type()); err == nil && int64(len(data)) != want {
		err = fmt.Errorf("%s has %d bytes, and this run needs %d", input, len(data), want)
	}
	return data, err
}

// Span is the number of bytes from the first element of an input or output to
// the end of its last. Where that equals its packed size, it has no gaps and
// needs neither [Pack] nor [Unpack].
func Span(n *graph.Node, params []int64) int64 {
	e, s := n.Shape().At(params), n.Strides()
	if e.Elements() == 0 {
		return 0
	}
	return n.Type().RowBytes(e[0]) + (e[1]-1)*s[1] + (e[2]-1)*s[2] + (e[3]-1)*s[3]
}

// Pack copies an input or output to packed from strided, which starts at its first
// element and is laid out by its strides.
func Pack(n *graph.Node, params []int64, packed, strided []byte) {
	forEachRun(n, params, func(p, s, size int64) { copy(packed[p:p+size], strided[s:s+size]) })
}

// Unpack is the reverse of [Pack].
func Unpack(n *graph.Node, params []int64, strided, packed []byte) {
	forEachRun(n, params, func(p, s, size int64) { copy(strided[s:s+size], packed[p:p+size]) })
}

func forEachRun(n *graph.Node, params []int64, visit func(packed, strided, size int64)) {
	e, s := n.Shape().At(params), n.Strides()
	if size := e.Bytes(n.Type()); size == Span(n, params) {
		visit(0, 0, size)
		return
	}
	size := n.Type().RowBytes(e[0])
	for row := range e.Rows() {
		visit(row*size, row%e[1]*s[1]+row/e[1]%e[2]*s[2]+row/e[1]/e[2]*s[3], size)
	}
}
