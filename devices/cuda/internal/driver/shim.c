//go:build cuda

// The program defines the driver's functions itself, and forwards them to a
// libcuda that it loads on demand. So it starts on a host that has none.
#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>

#define TEXT(name) #name
// cuda.h renames many functions to a version of them, such as cuMemAlloc_v2.
#define SYMBOL(name) TEXT(name)
#define HIDDEN __attribute__((visibility("hidden")))

// The functions in use take at most 16 integers or pointers. On amd64 and arm64
// a callee ignores the words that it does not expect.
typedef uintptr_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, \
                   word i, word j, word k, word l, word m, word n, word o, word p
typedef CUresult (*function)(PARAMETERS);

static void *library;

static function find(function *known, const char *symbol) {
	function found = __atomic_load_n(known, __ATOMIC_ACQUIRE);
	if (!found && library) __atomic_store_n(known, found = (function)dlsym(library, symbol), __ATOMIC_RELEASE);
	return found;
}

#define FORWARD(name)                                                                                 \
	HIDDEN CUresult forward_##name(PARAMETERS) __asm__(SYMBOL(name));                                 \
	CUresult forward_##name(PARAMETERS) {                                                             \
		static function known;                                                                        \
		function real = find(&known, SYMBOL(name));                                                   \
		return real ? real(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p) : CUDA_ERROR_NOT_SUPPORTED; \
	}
#include "functions.h"

// The binding calls this from its init, and ends the process if it fails.
HIDDEN CUresult postponed_init(unsigned flags) __asm__("cuInit");
CUresult postponed_init(unsigned flags) { return CUDA_SUCCESS; }

// weft_load returns null, or why the library could not be loaded.
const char *weft_load(const char *path) {
	if (!library) library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	return library ? NULL : dlerror();
}

CUresult weft_init(void) {
	CUresult (*init)(unsigned) = (CUresult(*)(unsigned))dlsym(library, "cuInit");
	return init ? init(0) : CUDA_ERROR_NOT_SUPPORTED;
}
