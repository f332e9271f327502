package gateway

import _ "github.com/weft/weft/internal/userkey/ephemeral"
