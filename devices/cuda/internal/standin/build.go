//go:build cuda && linux && amd64

package standin

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Module is one PTX file and the source that it was compiled from.
type Module struct {
	PTX, Source string
	Arch        string // "75", "80", "90"
	Kernels     []string
	hash        uint64
}

var (
	entryLine   = regexp.MustCompile(`(?m)^\.visible \.entry (\w+)`)
	includeLine = regexp.MustCompile(`(?m)^#include "(.+)"`)
	targetLine  = regexp.MustCompile(`(?m)^\.target sm_(\d+)`)
)

// ReadModule lists the kernels of a PTX file.
func ReadModule(ptx, source string) (Module, error) {
	text, err := os.ReadFile(ptx)
	if err != nil {
		return Module{}, err
	}
	target := targetLine.FindSubmatch(text)
	if target == nil {
		return Module{}, fmt.Errorf("%s names no target", ptx)
	}
	hash := fnv.New64a()
	hash.Write(text)
	m := Module{PTX: ptx, Source: source, Arch: string(target[1]), hash: hash.Sum64()}
	for _, entry := range entryLine.FindAllSubmatch(text, -1) {
		m.Kernels = append(m.Kernels, string(entry[1]))
	}
	return m, nil
}

// Shipped lists the modules that package cuda embeds.
func Shipped() ([]Module, error) {
	kernels := filepath.Join(root(), "..", "..", "kernels")
	var modules []Module
	for _, ptx := range glob(kernels, "ptx/*.ptx") {
		name, _, _ := strings.Cut(filepath.Base(ptx), ".")
		m, err := ReadModule(ptx, filepath.Join(kernels, name+".cu"))
		if err != nil {
			return nil, err
		}
		modules = append(modules, m)
	}
	if len(modules) == 0 {
		return nil, fmt.Errorf("%s holds no PTX: run make cuda-ptx", kernels)
	}
	return modules, nil
}

func root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(file)
}

func glob(dir, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern)) // the patterns are constants
	return paths
}

// Build compiles the driver and a twin of each module, and links them into dir.
// What it compiles is kept in the user's cache.
func Build(dir string, modules []Module) error {
	headers := glob(root(), "twin/*.h")
	sources := glob(root(), "driver/*.cpp")
	units := []unit{{
		name: "libcuda.so.1", text: includes(sources...), inputs: slices.Concat(headers, glob(root(), "driver/*")),
		flags: append(toolkitFlags(), "-std=c++20", "-O2", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic-functions"),
	}}
	for _, m := range modules {
		units = append(units, unit{
			name: fmt.Sprint(m.hash, ".so"),
			text: includes(filepath.Join(root(), "twin", "hardware.h"), m.Source) +
				"STANDIN_TWIN(STANDIN_KERNEL(" + strings.Join(m.Kernels, ") STANDIN_KERNEL(") + "))\n",
			inputs: withIncluded(slices.Clone(headers), m.Source),
			flags: []string{"-std=c++17", "-O1", "-g1", "-DWEFT_HOST_TWINS", "-DWEFT_ARCH=" + m.Arch, "-ffp-contract=off",
				"-fvisibility=hidden", "-nostartfiles", "-fsanitize=alignment", "-nodefaultlibs", "-lm", "-lc", "-lgcc"},
		})
	}
	errs := make([]error, len(units))
	slots := make(chan struct{}, runtime.NumCPU())
	var group sync.WaitGroup
	for i, u := range units {
		group.Go(func() {
			slots <- struct{}{}
			errs[i] = u.link(dir)
			<-slots
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

func toolkitFlags() []string {
	home := os.Getenv("CUDA_HOME")
	if home == "" {
		home = "/usr/local/cuda"
	}
	return append(strings.Fields(os.Getenv("CGO_CFLAGS")), "-I"+home+"/include", "-I"+home+"/targets/x86_64-linux/include")
}

func includes(paths ...string) string {
	return `#include "` + strings.Join(paths, "\"\n#include \"") + "\"\n"
}

// withIncluded adds a source to a list of files, with all that it includes.
func withIncluded(files []string, source string) []string {
	text, err := os.ReadFile(source)
	if err != nil || slices.Contains(files, source) { // the compiler reports a file that is missing
		return files
	}
	files = append(files, source)
	for _, included := range includeLine.FindAllSubmatch(text, -1) {
		files = withIncluded(files, filepath.Join(filepath.Dir(source), string(included[1])))
	}
	return files
}

// unit is one shared library to compile.
type unit struct {
	name, text    string
	inputs, flags []string
}

func (u unit) link(dir string) error {
	key := sha256.New()
	fmt.Fprintln(key, u.text, u.flags)
	for _, input := range u.inputs {
		content, err := os.ReadFile(input)
		if err != nil {
			return err
		}
		key.Write(content)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	library := filepath.Join(cache, "weft-standin", fmt.Sprintf("%.12x.so", key.Sum(nil)))
	if err := u.compile(library); err != nil {
		return err
	}
	return os.Symlink(library, filepath.Join(dir, u.name))
}

// compile makes library, unless it exists. Test processes that want it at once take turns.
func (u unit) compile(library string) error {
	if err := os.MkdirAll(filepath.Dir(library), 0o750); err != nil {
		return err
	}
	lock, err := os.Create(library + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	if _, err := os.Stat(library); err == nil {
		return nil
	}
	partial := library + ".partial"
	compiler := exec.Command("g++", append([]string{"-x", "c++", "-", "-o", partial, "-shared", "-fPIC", "-march=x86-64-v3",
		"-fno-strict-aliasing"}, u.flags...)...)
	compiler.Stdin = strings.NewReader(u.text)
	if output, err := compiler.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %.300s: %w\n%.6000s", u.text, err, output)
	}
	return os.Rename(partial, library)
}

// Environ is this process's environment, changed so that a program finds the
// stand-in in dir, with the given settings; see [Configure].
func Environ(dir, settings string) []string {
	return append(os.Environ(), "LD_LIBRARY_PATH="+dir, settingsVariable+"="+settings)
}

const settingsVariable = "STANDIN_SETTINGS"
