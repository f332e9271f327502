//go:build !cuda

package cuda

import "github.com/weft/weft/devices"

func count() (int, error) { return 0, ErrNotBuilt }

func open(int) (devices.Device, error) { return nil, ErrNotBuilt }
