package train_test

import _ "github.com/weft/weft/internal/userkey/ephemeral"
