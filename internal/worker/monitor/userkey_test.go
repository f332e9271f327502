package monitor

import _ "github.com/weft/weft/internal/net/userkey/ephemeral"
