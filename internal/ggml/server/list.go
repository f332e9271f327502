package server

import (
	"context"
	"fmt"
	"regexp"
	"strings"
)

// Hardware is a device as the program lists it.
type Hardware struct {
	Name        string // such as "CPU", "Vulkan0" or "MTL0"
	Description string
	// Unified is set if its memory is the host's.
	Unified bool
}

const cpu, blas = "CPU", "BLAS"

// served is the server's --device. BLAS computes only products, so it stands beside the CPU.
func (h Hardware) served() string {
	if h.Name == blas {
		return cpu + "," + blas
	}
	return h.Name
}

// List returns the device with a name. With none it returns those that llama.cpp
// would choose: the program's GPUs, or else its CPU, with BLAS if it has that.
func (p Program) List(ctx context.Context, name string) ([]Hardware, error) {
	found, err := p.list(ctx, name)
	if err == nil && name == "" && found[0].Name == cpu {
		if better, err := p.list(ctx, blas); err == nil {
			return better, nil
		}
	}
	return found, err
}

func (p Program) list(ctx context.Context, name string) ([]Hardware, error) {
	// The program has no flag that lists devices. It prints them and then, given no
	// valid address, ends without having listened.
	args := []string{"--host", "none"}
	if name != "" {
		args = append(args, "--device", name)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startPatience, errSlowStart)
	defer cancel()
	run, err := launch(p.command(args...))
	if err != nil {
		return nil, err
	}
	defer run.stop()
	select {
	case <-run.exited:
	case <-ctx.Done():
		return nil, fmt.Errorf("listing the devices of %s: %w", p, context.Cause(ctx))
	}
	found := parseDevices(run.stdout.String(), run.stderr.String())
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%s lists no device: %w: %s", p, run.ending(), howToGet)
	case name != "" && (len(found) > 1 || !strings.EqualFold(found[0].Name, name)):
		names := make([]string, len(found))
		for i, h := range found {
			names[i] = "ggml:" + h.Name
		}
		return nil, fmt.Errorf("%s has no device %.40q: it has %s", p, name, strings.Join(names, ", "))
	}
	return found, nil
}

var (
	deviceLine = regexp.MustCompile(`(?m)^  (\w[\w.-]{0,31}): (.*) \(\d+ MiB, \d+ MiB free\)\r?$`)
	// ggml has no field for unified memory, but its back ends log enough to tell.
	integratedVulkan = regexp.MustCompile(`(?m)^ggml_vulkan: (\d+) = .*\| uma: 1`)
	integratedROCm   = regexp.MustCompile(`(?m)^ *Device (\d+): .*, gfx(?:90[29c]|103[356]|1103|115\d)\b`)
	integratedModel  = regexp.MustCompile(`(?i)\b(Apple [AM]\d+|Apple Paravirtual|llvmpipe|SwiftShader|Adreno|Hexagon|Mali|Tegra|Xavier|Orin|Thor|GB10)\b`)
)

func parseDevices(listing, log string) (found []Hardware) {
	unified := map[string]bool{cpu: true, blas: true}
	for prefix, pattern := range map[string]*regexp.Regexp{"Vulkan": integratedVulkan, "ROCm": integratedROCm} {
		for _, m := range pattern.FindAllStringSubmatch(log, -1) {
			unified[prefix+m[1]] = true
		}
	}
	for _, m := range deviceLine.FindAllStringSubmatch(listing, -1) {
		found = append(found, Hardware{m[1], strings.TrimSpace(m[2]), unified[m[1]] || integratedModel.MatchString(m[2])})
	}
	return found
}
