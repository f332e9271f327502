//go:build cuda

package cuda

import (
	"slices"
	"sync"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

var (
	// decodedTypes share their kernels, as kernels/decoders.cuh lists them.
	decodedTypes = []graph.Type{
		graph.IQ1_S, graph.IQ1_M, graph.IQ2_XXS, graph.IQ2_XS, graph.IQ2_S, graph.IQ3_XXS, graph.IQ3_S,
		graph.TQ1_0, graph.TQ2_0, graph.Q1_0, graph.Q2_0, graph.NVFP4,
	}
	weightTypes = slices.Concat(floatTypes, decodedTypes, []graph.Type{
		graph.Q4_0, graph.Q4_1, graph.Q5_0, graph.Q5_1, graph.Q8_0, graph.IQ4_NL, graph.MXFP4,
		graph.Q2_K, graph.Q3_K, graph.Q4_K, graph.Q5_K, graph.Q6_K, graph.IQ4_XS, graph.F8_E4M3,
	})
)

func decoded(t graph.Type) bool { return slices.Contains(decodedTypes, t) }

// productKernel finds the kernel for t among those of a module whose names start with prefix.
func productKernel(module, prefix string, t graph.Type) kernel {
	switch {
	case decoded(t):
		return kernel{decodedModule, prefix + "decoded"}
	case t == graph.F8_E4M3:
		return kernel{decodedModule, prefix + t.String()}
	}
	return kernel{module, prefix + t.String()}
}

// codeBooks holds the entries of each type that has a code book, one after another.
var codeBooks = sync.OnceValue(func() map[graph.Type][]byte {
	books := map[graph.Type][]byte{}
	for _, t := range decodedTypes {
		books[t] = slices.Concat(quant.CodeBook(t)...)
	}
	return books
})

func bookBytes(t graph.Type) int64 { return int64(len(codeBooks()[t])) }

// bookshelf is the code books that a program needs, which end its work memory.
type bookshelf struct {
	data    []byte
	offsets map[graph.Type]int64
}

func bookshelfOf(g *graph.Graph) bookshelf {
	shelf := bookshelf{offsets: map[graph.Type]int64{}}
	for _, n := range g.Nodes() {
		if _, has := shelf.offsets[n.Type()]; !has && bookBytes(n.Type()) > 0 {
			shelf.offsets[n.Type()] = int64(len(shelf.data))
			shelf.data = append(shelf.data, codeBooks()[n.Type()]...)
		}
	}
	return shelf
}

func (p *program) shelfStart() cu.DevicePtr {
	return p.work + cu.DevicePtr(p.workSize-int64(len(p.books.data)))
}

// uploadBooks runs on the thread, before the pinned memory has any other use.
func (p *program) uploadBooks() error {
	if len(p.books.data) == 0 {
		return nil
	}
	size := int64(copy(p.pinned, p.books.data))
	if err := cu.MemcpyHtoDAsync(p.shelfStart(), unsafe.Pointer(&p.pinned[0]), size, p.stream); err != nil {
		return err
	}
	return p.stream.Synchronize()
}

// book is null for a type that has none.
func (p *program) book(t graph.Type) cu.DevicePtr {
	if offset, has := p.books.offsets[t]; has {
		return p.shelfStart() + cu.DevicePtr(offset)
	}
	return 0
}

// decoding adds what a kernel needs to read operand a in any type.
func (q *queue) decoding(args operationArgs) decodingArgs {
	return decodingArgs{args, q.book(graph.Type(args.fromType))}
}

// decodeElements is overElements for such a kernel.
func (q *queue) decodeElements(name string, args operationArgs) {
	launch(q, kernel{basicModule, name}, q.device.eachElement(args.extents), q.decoding(args))
}

// encoding describes t to a kernel whose shared memory ends with the code book.
func (q *queue) encoding(t graph.Type, shared int64) encodingArgs {
	return encodingArgs{q.book(t), int32(t), int32(t.RowBytes(256)), int32(bookBytes(t)), int32(shared - bookBytes(t))}
}
