package worker

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/internal/ggml/backend"
)

// Offer turns a list such as "cpu", "cuda", "cuda:1" or "ggml:127.0.0.1:50053" into
// devices. An empty list is the CPU and every GPU that this build can use.
func Offer(names []string, threads int, log *slog.Logger) (offered []Opener, err error) {
	if len(names) == 0 {
		names = []string{"cpu"}
		if _, err := cuda.Count(); err == nil {
			names = append(names, "cuda")
		} else if !errors.Is(err, cuda.ErrNotBuilt) {
			log.Warn("offering the CPU alone", "reason", err)
		}
	}
	for _, name := range names {
		kind, number, numbered := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
		index, badNumber := strconv.Atoi(number)
		switch {
		case kind == "cpu" && !numbered:
			offered = append(offered, func() (devices.Device, error) { return openCPU(threads) })
		case kind == "cuda" && !numbered:
			count, err := cuda.Count()
			if err != nil {
				return nil, err
			}
			for index := range count {
				offered = append(offered, func() (devices.Device, error) { return cuda.Open(index) })
			}
		case kind == "cuda" && badNumber == nil:
			offered = append(offered, func() (devices.Device, error) { return cuda.Open(index) })
		case kind == "ggml":
			address, err := backend.ParseAddress(number)
			if err != nil {
				return nil, fmt.Errorf("device ggml: %w", err)
			}
			offered = append(offered, func() (devices.Device, error) { return backend.Dial(address, backend.DefaultPatience) })
		default:
			return nil, fmt.Errorf("unknown device %q: use cpu, cuda, cuda:N or ggml:127.0.0.1:PORT", name)
		}
	}
	return offered, nil
}

func openCPU(threads int) (devices.Device, error) {
	d, err := cpu.New(cpu.Options{Threads: threads})
	if err != nil {
		return nil, err
	}
	processors.provideFor(d.Info().Threads)
	return d, nil
}
