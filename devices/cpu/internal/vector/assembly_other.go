//go:build !amd64 && !arm64

package vector

import "github.com/weft/weft/devices/cpu/internal/tier"

var assembly map[tier.Tier]*Kernels
