package cluster_test

import _ "github.com/weft/weft/internal/net/userkey/ephemeral"
