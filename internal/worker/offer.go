package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"unicode"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/internal/ggml/backend"
	"github.com/weft/weft/internal/ggml/server"
	"github.com/weft/weft/internal/host"
)

// Offering says which of the machine's devices a worker offers.
type Offering struct {
	// Devices has names such as "cpu", "cuda:1" or "ggml". None is the CPU and every
	// GPU that this build can use.
	Devices []string
	Threads int // 0 is one for each core
	// GGMLServer is the program behind "ggml". If empty, it is looked for on the path.
	GGMLServer string
	CacheDir   string // where what a ggml device supports is remembered; may be empty
	// Brief is for a worker that a command starts: every command on a machine without
	// NVIDIA's driver would otherwise begin with a warning.
	Brief bool
}

// Offer is [Offering.Openers] with the other settings at their defaults.
func Offer(names []string, threads int, log *slog.Logger) ([]Opener, error) {
	return Offering{Devices: names, Threads: threads}.Openers(context.Background(), log)
}

// Openers turns the names into devices. Once ctx has ended, no rpc-server is started.
func (o Offering) Openers(ctx context.Context, log *slog.Logger) (offered []Opener, err error) {
	if len(o.Devices) == 0 {
		return o.byDefault(log), nil
	}
	for _, name := range o.Devices {
		some, err := o.named(ctx, name, log)
		if err != nil {
			return nil, err
		}
		offered = append(offered, some...)
	}
	return offered, nil
}

// errLeftOut is from a device that nobody asked for by name, and that the worker can do without.
var errLeftOut = errors.New("the device is left out")

func (o Offering) byDefault(log *slog.Logger) []Opener {
	offered := []Opener{o.openCPU}
	count, err := cuda.Count()
	if usual := errors.Is(err, cuda.ErrNotBuilt) || o.Brief && errors.Is(err, cuda.ErrNoDriver); err != nil && !usual {
		log.Warn("offering the CPU alone", "reason", err)
	}
	for index := range count {
		offered = append(offered, cudaOpener(index, func(err error) error {
			log.Warn("leaving out a GPU", "reason", err)
			return errLeftOut
		}))
	}
	return offered
}

func (o Offering) named(ctx context.Context, name string, log *slog.Logger) (offered []Opener, err error) {
	kind, which, narrowed := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
	index, badNumber := strconv.Atoi(which)
	switch {
	case kind == "cpu" && !narrowed:
		return []Opener{o.openCPU}, nil
	case kind == "cuda" && !narrowed:
		count, err := cuda.Count()
		for index := range count {
			offered = append(offered, cudaOpener(index, nil))
		}
		return offered, err
	case kind == "cuda" && badNumber == nil:
		return []Opener{cudaOpener(index, nil)}, nil
	case kind == "ggml" && (!narrowed || isGGMLName(which)):
		return o.startedGGML(ctx, which, log)
	case kind == "ggml":
		address, err := backend.ParseAddress(which)
		if err != nil {
			return nil, fmt.Errorf("device ggml: %w", err)
		}
		return []Opener{func() (devices.Device, error) { return backend.Dial(address, backend.DefaultPatience) }}, nil
	}
	return nil, fmt.Errorf("unknown device %q: use cpu, cuda, cuda:N, ggml, ggml:NAME or ggml:127.0.0.1:PORT", name)
}

// isGGMLName tells a name such as "Vulkan0" from an address.
func isGGMLName(text string) bool {
	return strings.IndexFunc(text, unicode.IsLetter) == 0 && !strings.ContainsAny(text, ":/")
}

// startedGGML offers the rpc-server's device with a name, or else those that it would choose.
func (o Offering) startedGGML(ctx context.Context, name string, log *slog.Logger) (offered []Opener, err error) {
	if o.Threads < 0 {
		return nil, fmt.Errorf("cannot use %d threads: give 1 or more, or 0 for one on each core", o.Threads)
	}
	program, err := server.Find(o.GGMLServer)
	if err != nil {
		return nil, fmt.Errorf("device ggml: %w", err)
	}
	listed, err := program.List(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("device ggml: %w", err)
	}
	for _, hardware := range listed {
		opener := &server.Opener{Program: program, Hardware: hardware, Threads: cmp.Or(o.Threads, host.Describe().Cores), CacheDir: o.CacheDir, Logger: log}
		offered = append(offered, func() (devices.Device, error) { return opener.Open(ctx) })
	}
	return offered, nil
}

// cudaOpener passes the error of a first opening through excuse, if that is set.
func cudaOpener(index int, excuse func(error) error) Opener {
	worked := false
	return func() (devices.Device, error) {
		d, err := cuda.Open(index)
		switch {
		case err == nil:
			worked = true
		case !worked && excuse != nil:
			err = excuse(err)
		case worked && !errors.Is(err, devices.ErrOutOfMemory):
			// After some faults, the driver gives this process no new context.
			err = fmt.Errorf("%w: %w", errNeedsRestart, err)
		}
		return d, err
	}
}

func (o Offering) openCPU() (devices.Device, error) {
	d, err := cpu.New(cpu.Options{Threads: o.Threads})
	if err != nil {
		return nil, err
	}
	processors.provideFor(d.Info().Threads)
	return d, nil
}
