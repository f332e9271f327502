package server

import (
	"slices"
	"strings"
	"testing"
)

const (
	listing = "Starting RPC server v7.0.0\n  endpoint       : none:50052\n  local cache    : n/a\nDevices:\n" +
		"  Vulkan0: Intel(R) Graphics (RPL-P) (23811 MiB, 21430 MiB free)\r\n" +
		"  Vulkan1: AMD Radeon RX 7900 XTX (RADV NAVI31) (24560 MiB, 24000 MiB free)\n" +
		"  Vulkan2: llvmpipe (LLVM 15.0.6, 256 bits) (24102 MiB, 24102 MiB free)\n" +
		"  MTL0: Apple M3 Max (49152 MiB, 49151 MiB free)\n" +
		"  MTL1: AMD Radeon Pro 5500M (8176 MiB, 8176 MiB free)\n" +
		"  ROCm0: AMD Radeon Graphics (65536 MiB, 65000 MiB free)\n" +
		"  ROCm1: AMD Radeon Graphics (16368 MiB, 16000 MiB free)\n" +
		"  CUDA0: NVIDIA GB10 (122570 MiB, 115000 MiB free)\n" +
		"  CUDA1: NVIDIA GeForce GTX 1080 (8192 MiB, 8000 MiB free)\n" +
		"  BLAS: OpenBLAS (0 MiB, 0 MiB free)\n" +
		"  CPU: AMD EPYC   (24102 MiB, 24102 MiB free)\n" +
		"  transport      : TCP\n"
	backendLog = "ggml_vulkan: 0 = Intel(R) Graphics (RPL-P) (Mesa) | uma: 1 | fp16: 1\n" +
		"ggml_vulkan: 1 = AMD Radeon RX 7900 XTX (RADV NAVI31) (radv) | uma: 0 | fp16: 1\n" +
		"ggml_vulkan: 2 = llvmpipe (LLVM 15.0.6, 256 bits) (llvmpipe) | uma: 0 | fp16: 1\n" +
		"  Device 0: AMD Radeon Graphics, gfx1151 (0x1151), VMM: no, Wave Size: 32\n" +
		"  Device 1: AMD Radeon Graphics, gfx1201 (0x1201), VMM: no, Wave Size: 32\n"
)

func TestAListingNamesTheDevicesAndWhichUseTheHostsMemory(t *testing.T) {
	want := []Hardware{
		{"Vulkan0", "Intel(R) Graphics (RPL-P)", true},
		{"Vulkan1", "AMD Radeon RX 7900 XTX (RADV NAVI31)", false},
		{"Vulkan2", "llvmpipe (LLVM 15.0.6, 256 bits)", true},
		{"MTL0", "Apple M3 Max", true},
		{"MTL1", "AMD Radeon Pro 5500M", false},
		{"ROCm0", "AMD Radeon Graphics", true},
		{"ROCm1", "AMD Radeon Graphics", false},
		{"CUDA0", "NVIDIA GB10", true},
		{"CUDA1", "NVIDIA GeForce GTX 1080", false},
		{"BLAS", "OpenBLAS", true},
		{"CPU", "AMD EPYC", true},
	}
	if got := parseDevices(listing, backendLog); !slices.Equal(got, want) {
		t.Errorf("the devices are\n%v, want\n%v", got, want)
	}
}

func FuzzParseDevices(f *testing.F) {
	f.Add(listing, backendLog)
	f.Fuzz(func(t *testing.T, listing, log string) {
		for _, h := range parseDevices(listing, log) {
			// The server splits --device at commas and slashes.
			if h.Name == "" || h.Name[0] == '-' || strings.ContainsAny(h.Name, ",/: \n") || strings.Contains(h.Description, "\n") {
				t.Errorf("it found %+v", h)
			}
		}
	})
}
