//go:build cuda

package cuda_test

import _ "github.com/weft/weft/internal/net/userkey/ephemeral"
