//go:build cuda

package cuda

import (
	"embed"
	"fmt"
	"strings"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices/cuda/internal/driver"
)

//go:embed kernels/ptx/*.ptx
var ptx embed.FS

// The modules, each from the .cu file of its name.
const (
	basicModule       = "basic"
	extraModule       = "extra"
	matvecModule      = "matvec"
	matmulModule      = "matmul"
	decodedModule     = "decoded"
	attentionModule   = "attention"
	attentionQ8Module = "attention_q8"
	entriesModule     = "entries"
	unalignedModule   = "entries_unaligned"
	sparseModule      = "sparse"
	recurrentModule   = "recurrent"
)

// plain reports whether a module's kernels make do with the default shared memory.
func plain(module string) bool {
	return module == basicModule || module == extraModule || module == sparseModule || module == recurrentModule
}

// portable reports whether every GPU runs a module's sm_75 build, whose kernels
// do not wait for earlier ones by themselves.
func portable(module string) bool {
	return plain(module) || module == attentionQ8Module || module == unalignedModule
}

// build is one compilation of the kernels. Its sizes repeat those in matmul.cuh.
type build struct {
	target                  string
	tileColumns, tileStages int64
	bf16                    bool // on tensor cores
	overlaps                bool // a kernel may start before the one ahead of it ends
}

func buildFor(capability int64) build {
	switch {
	case capability == 90: // sm_90a runs on nothing later
		return build{target: "sm_90a", tileColumns: 128, tileStages: 4, bf16: true, overlaps: true}
	case capability >= 80:
		return build{target: "sm_80", tileColumns: 128, tileStages: 3, bf16: true}
	}
	return build{target: "sm_75", tileColumns: 64, tileStages: 3}
}

type kernel struct{ module, name string }

// kernels loads modules as programs come to need them. The driver compiles each
// once, and keeps the result on disk.
type kernels struct {
	build       build
	sharedLimit int64
	modules     map[string]cu.Module
	functions   map[kernel]cu.Function
}

func (k *kernels) module(name string) (cu.Module, error) {
	if m, ok := k.modules[name]; ok {
		return m, nil
	}
	target := k.build.target
	if portable(name) {
		target = "sm_75"
	}
	text, err := ptx.ReadFile("kernels/ptx/" + name + "." + target + ".ptx")
	if err != nil {
		return cu.Module{}, err
	}
	m, err := cu.LoadData(string(text))
	if err != nil {
		return m, loadError(err)
	}
	k.modules[name] = m
	return m, nil
}

func (k *kernels) function(which kernel) (cu.Function, error) {
	if f, ok := k.functions[which]; ok {
		return f, nil
	}
	m, err := k.module(which.module)
	if err != nil {
		return cu.Function{}, err
	}
	f, err := m.Function(which.name)
	if err == nil && !plain(which.module) {
		err = driver.AllowShared(f, int(k.sharedLimit))
	}
	countsOnL1 := strings.HasPrefix(which.name, "attend_tiles") || which.module == entriesModule || which.module == unalignedModule
	if err == nil && !plain(which.module) && !countsOnL1 {
		err = driver.PreferShared(f)
	}
	if err != nil {
		return f, fmt.Errorf("kernel %s: %w", which.name, err)
	}
	k.functions[which] = f
	return f, nil
}
