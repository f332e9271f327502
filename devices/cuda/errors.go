//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cuda/internal/driver"
)

// After one of these, every call in the context fails.
var fatal = []error{
	cu.IllegalAddress, cu.LaunchTimeout, cu.Assert, cu.HardwareStackError, cu.IllegalInstruction, cu.MisalignedAddress,
	cu.InvalidAddressSpace, cu.InvalidPc, cu.LaunchFailed, cu.EccUncorrectable, cu.NvlinkUncorrectable,
	cu.ContextIsDestroyed, cu.Deinitialized, cu.NoDevice, cu.Unknown,
}

func isFatal(err error) bool {
	return slices.ContainsFunc(fatal, func(target error) bool { return errors.Is(err, target) })
}

// explain gives a driver's error its type and its remedy.
func explain(err error) error {
	switch {
	case isFatal(err):
		return fmt.Errorf("%w (%w), with all that it held: if that happens again, look for Xid lines in dmesg", devices.ErrLost, err)
	case errors.Is(err, cu.OutOfMemory):
		return fmt.Errorf("%w (%w): see in nvidia-smi what else uses the GPU, lower a model's context, or add a worker", devices.ErrOutOfMemory, err)
	}
	return err
}

// launchError types the error of a launch that left the context alive.
func launchError(what string, err error) error {
	if err == nil || isFatal(err) || errors.Is(err, cu.OutOfMemory) {
		return err
	}
	return fmt.Errorf("%w: the driver refused %s (%w): the device still works; please report this with the GPU's name", ErrLaunch, what, err)
}

// loadError types the error of a module that did not load.
func loadError(err error) error {
	if errors.Is(err, driver.ErrNewerPTX) || errors.Is(err, cu.JitCompilerNotFound) || errors.Is(err, cu.InvalidPtx) {
		return fmt.Errorf("%w or incomplete: it cannot compile the kernels (%w): install version 550 or later, with libnvidia-ptxjitcompiler", ErrOldDriver, err)
	}
	return err
}
