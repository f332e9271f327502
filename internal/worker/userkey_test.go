package worker

import _ "github.com/weft/weft/internal/net/userkey/ephemeral"
