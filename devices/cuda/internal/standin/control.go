//go:build cuda && linux && amd64

package standin

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>

static void* control(const char* name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }
static void configure(const char* text) { ((void (*)(const char*))control("standin_configure"))(text); }
static char* report() { return ((char* (*)())control("standin_report"))(); }
*/
import "C"

import (
	"os"
	"strconv"
	"strings"
	"unsafe"
)

// Active reports whether this process was started with [Environ]. The functions
// below need that.
func Active() bool {
	_, set := os.LookupEnv(settingsVariable)
	return set
}

// Configure applies settings, which are words:
//
//	devices=2 arch=86 version=12040 memory=1000000 processors=4 integrated=1
//	old=1                       the first device is too old
//	fuse:/tmp/file              a launch that finds the file removes it, and the process can use no GPU again
//	fail:cuMemAlloc=2@3         the fourth call from now returns error 2
//	lose:cuStreamQuery=719      the next returns 719, and its context stays broken
//	heal                        forget the errors that are still to come
func Configure(settings string) {
	text := C.CString(settings)
	defer C.free(unsafe.Pointer(text))
	C.configure(text)
}

// Counts counts calls ("cuMemAlloc"), launches that ran ("ran:sm_80:NAME"), what is
// alive ("live:stream", "live:device_bytes") and errors to come ("injections").
func Counts() map[string]int64 {
	text := C.report()
	defer C.free(unsafe.Pointer(text))
	counts := map[string]int64{}
	for line := range strings.SplitSeq(strings.TrimSpace(C.GoString(text)), "\n") {
		name, count, _ := strings.Cut(line, " ")
		counts[name], _ = strconv.ParseInt(count, 10, 64) // the stand-in wrote it
	}
	return counts
}
