package monitor

import _ "github.com/weft/weft/internal/userkey/ephemeral"
