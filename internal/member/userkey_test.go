package member

import _ "github.com/weft/weft/internal/userkey/ephemeral"
