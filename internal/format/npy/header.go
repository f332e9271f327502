package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/format/tensorfile"
)

const (
	magic          = "\x93NUMPY"
	maxHeaderBytes = 1 << 16
)

// A dtype is one of NumPy's element types.
type dtype struct {
	size    int64
	nearest graph.Type
	value   func(bits uint64) float64
}

var dtypes = map[string]dtype{
	"f2": {2, graph.F16, func(b uint64) float64 { return float64(quant.F16ToF32(uint16(b))) }},
	"f4": {4, graph.F32, func(b uint64) float64 { return float64(math.Float32frombits(uint32(b))) }},
	"f8": {8, graph.F32, math.Float64frombits},
	"i1": {1, graph.I32, integer[int8]},
	"i2": {2, graph.I32, integer[int16]},
	"i4": {4, graph.I32, integer[int32]},
	"i8": {8, graph.I32, integer[int64]},
	"b1": {1, graph.I32, integer[uint64]},
	"u1": {1, graph.I32, integer[uint64]},
	"u2": {2, graph.I32, integer[uint64]},
	"u4": {4, graph.I32, integer[uint64]},
	"u8": {8, graph.I32, integer[uint64]},
}

func integer[T int8 | int16 | int32 | int64 | uint64](bits uint64) float64 { return float64(T(bits)) }

type header struct {
	dtype
	bigEndian, fortran bool
	shape              []int64 // innermost first
	bytes              int64
}

// The header is a Python dictionary with these three keys, in any order.
var (
	descrEntry = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]*)['"]`)
	orderEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([\d\s,]*)\)`)
)

// readHeader consumes the header of a file of the given size, and checks that the data fits in the rest.
func readHeader(r io.Reader, size int64) (header, error) {
	var start [len(magic) + 2]byte
	if _, err := io.ReadFull(r, start[:]); err != nil || string(start[:len(magic)]) != magic {
		return header{}, errors.New("it is not a .npy file: save one array with numpy.save")
	}
	var length [4]byte
	width := 4
	switch version := start[len(magic)]; version {
	case 1:
		width = 2
	case 2, 3:
	default:
		return header{}, fmt.Errorf("it has .npy version %d, and versions 1 to 3 can be read", version)
	}
	if _, err := io.ReadFull(r, length[:width]); err != nil {
		return header{}, tensorfile.CutOff(size, int64(len(start)+width))
	}
	n := binary.LittleEndian.Uint32(length[:])
	if n > maxHeaderBytes {
		return header{}, fmt.Errorf("its header has %d bytes, and the limit is %d", n, maxHeaderBytes)
	}
	text, dataStart := make([]byte, n), int64(len(start)+width)+int64(n)
	if _, err := io.ReadFull(r, text); err != nil {
		return header{}, tensorfile.CutOff(size, dataStart)
	}
	h, err := parseHeader(string(text))
	if err == nil && dataStart+h.bytes > size {
		err = tensorfile.CutOff(size, dataStart+h.bytes)
	}
	return h, err
}

func parseHeader(text string) (header, error) {
	descr, order, shape := descrEntry.FindStringSubmatch(text), orderEntry.FindStringSubmatch(text), shapeEntry.FindStringSubmatch(text)
	if descr == nil || order == nil || shape == nil {
		return header{}, fmt.Errorf("its header %.100q does not describe a plain array of numbers", strings.TrimSpace(text))
	}
	d, ok := dtypes[descr[2]]
	if !ok {
		return header{}, fmt.Errorf("its elements are %.20q: save floats or integers, as with astype(\"float32\")", descr[2])
	}
	h := header{dtype: d, bigEndian: descr[1] == ">", fortran: order[1] == "True", bytes: d.size}
	lengths := strings.Fields(strings.ReplaceAll(shape[1], ",", " "))
	if len(lengths) > graph.MaxRank {
		return header{}, fmt.Errorf("it has %d dimensions, and a tensor has at most %d: reshape it", len(lengths), graph.MaxRank)
	}
	for _, word := range slices.Backward(lengths) {
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil || n > graph.MaxTensorBytes/max(h.bytes, 1) {
			return header{}, fmt.Errorf("its shape (%.100s) is past the limit of %d bytes", shape[1], int64(graph.MaxTensorBytes))
		}
		h.shape, h.bytes = append(h.shape, n), h.bytes*n
	}
	if h.shape == nil {
		h.shape = []int64{1}
	}
	return h, nil
}

// element returns element i of data, counting in C order.
func (h header) element(data []byte, i int64) float64 {
	if h.fortran {
		var stored int64
		for _, length := range h.shape {
			stored, i = stored*length+i%length, i/length
		}
		i = stored
	}
	var bits [8]byte
	copy(bits[:], data[i*h.size:(i+1)*h.size])
	if h.bigEndian {
		slices.Reverse(bits[:h.size])
	}
	return h.value(binary.LittleEndian.Uint64(bits[:]))
}
