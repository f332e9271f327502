//go:build cuda

// Package driver loads NVIDIA's driver on demand for gorgonia.org/cu, and adds
// the calls that the binding lacks.
package driver

/*
// The binding asks for -lcuda. An empty archive answers, and a real one that is
// found first goes unused.
#cgo LDFLAGS: -Wl,--as-needed -L${SRCDIR}/nolink -ldl
#cgo CFLAGS: -I/usr/local/cuda/include -I/opt/cuda/include
#include <cuda.h>
#include <stdlib.h>

const char *weft_load(const char *path);
CUresult weft_init(void);

static CUresult launch(CUfunction kernel, unsigned gx, unsigned gy, unsigned bx, unsigned by,
		unsigned shared, int early, CUstream stream, void *argument) {
	CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
	overlap.value.programmaticStreamSerializationAllowed = 1;
	CUlaunchConfig config = {gx, gy, 1, bx, by, 1, shared, stream, &overlap, early};
	return cuLaunchKernelEx(&config, kernel, &argument, NULL);
}
*/
import "C"

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"gorgonia.org/cu"
)

// result returns one of the binding's error values, whose type it does not export.
func result(code C.CUresult) error {
	if code == C.CUDA_SUCCESS {
		return nil
	}
	return like(cu.Success, code)
}

func like[T ~int](_ T, code C.CUresult) T { return T(code) }

// Errors that the binding has no name for.
var (
	ErrStub     = result(C.CUDA_ERROR_STUB_LIBRARY) // the library is the toolkit's stub for linking
	ErrNewerPTX = result(C.CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
)

var loading sync.Mutex

// Load opens libcuda, unless it is open. Until then the binding's calls fail.
func Load() error {
	loading.Lock()
	defer loading.Unlock()
	runtime.LockOSThread() // dlerror's text belongs to the thread
	defer runtime.UnlockOSThread()
	var first error
	for _, path := range []string{"libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"} {
		name := C.CString(path)
		reason := C.weft_load(name)
		C.free(unsafe.Pointer(name))
		if reason == nil {
			return nil
		}
		if first == nil {
			first = errors.New(C.GoString(reason))
		}
	}
	return first
}

// Init initialises the driver that Load opened.
func Init() error { return result(C.weft_init()) }

// AllocPinned returns host memory that the GPU copies from and to by itself.
func AllocPinned(size int64) ([]byte, error) {
	var start unsafe.Pointer
	if err := result(C.cuMemHostAlloc(&start, C.size_t(size), 0)); err != nil { //nolint:gocritic // it sees the code that cgo generates
		return nil, err
	}
	return unsafe.Slice((*byte)(start), size), nil
}

// The binding's handles are structs of one hidden field.
func function(f cu.Function) C.CUfunction { return *(*C.CUfunction)(unsafe.Pointer(&f)) }
func stream(s cu.Stream) C.CUstream       { return *(*C.CUstream)(unsafe.Pointer(&s)) }

// AllowShared lets a kernel's blocks have up to size bytes of shared memory.
func AllowShared(f cu.Function, size int) error {
	return result(C.cuFuncSetAttribute(function(f), C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(size)))
}

// PreferShared gives up L1 for shared memory while a kernel runs, so that the
// next kernel's blocks fit beside its own.
func PreferShared(f cu.Function) error {
	return result(C.cuFuncSetAttribute(function(f), C.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, C.CU_SHAREDMEM_CARVEOUT_MAX_SHARED))
}

// Geometry is the size of a launch.
type Geometry struct {
	Grid, Block [2]int64
	Shared      int64
	// Early lets the kernel start before the one ahead of it ends; sm_90 and later.
	Early bool
}

// Launch starts a kernel whose one parameter is the struct at argument.
func Launch(f cu.Function, g Geometry, s cu.Stream, argument unsafe.Pointer) error {
	var early C.int
	if g.Early {
		early = 1
	}
	return result(C.launch(function(f), C.uint(g.Grid[0]), C.uint(g.Grid[1]), C.uint(g.Block[0]), C.uint(g.Block[1]),
		C.uint(g.Shared), early, stream(s), argument))
}

// Recording is work that can be queued again as a whole: a CUDA graph.
type Recording struct{ exec C.CUgraphExec }

// Record captures what enqueue puts on a stream, without running it.
func Record(s cu.Stream, enqueue func() error) (*Recording, error) {
	if err := result(C.cuStreamBeginCapture(stream(s), C.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); err != nil {
		return nil, err
	}
	failure := enqueue()
	var captured C.CUgraph
	err := result(C.cuStreamEndCapture(stream(s), &captured)) //nolint:gocritic // it sees the code that cgo generates
	if err == nil {
		defer C.cuGraphDestroy(captured)
	}
	if err := errors.Join(failure, err); err != nil {
		return nil, err
	}
	var exec C.CUgraphExec
	if err := result(C.cuGraphInstantiateWithFlags(&exec, captured, 0)); err != nil { //nolint:gocritic // it sees the code that cgo generates
		return nil, err
	}
	return &Recording{exec}, nil
}

// Replay queues the recording on a stream.
func (r *Recording) Replay(s cu.Stream) error { return result(C.cuGraphLaunch(r.exec, stream(s))) }

// Free releases the recording, once any replay of it has ended.
func (r *Recording) Free() error { return result(C.cuGraphExecDestroy(r.exec)) }
