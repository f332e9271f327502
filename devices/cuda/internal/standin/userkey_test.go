//go:build cuda && linux && amd64

package standin_test

import _ "github.com/weft/weft/internal/net/userkey/ephemeral"
