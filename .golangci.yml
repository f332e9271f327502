version: "2"
run:
  timeout: 20m
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/weft/weft]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, gocyclo, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    gocyclo:
      min-complexity: 20
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # ST1003 would rename Q4_0 and its kin, which carry ggml's names.
      checks: [all, -ST1003]
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: error-return
        - name: exported
        - name: indent-error-flow
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: unreachable-code
        - name: unused-parameter
    # A package imports only from the rows above it in ARCHITECTURE.md.
    depguard:
      rules:
        graph:
          files: ["**/graph/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/internal/format/packed
          deny: [{ pkg: github.com/weft/weft, desc: graph is the lowest floor }]
        format:
          files: ["**/internal/format/**", "**/graph/graphfile/**", "**/internal/shard/**", "**/internal/suggest/**", "**/internal/host/**", "**/internal/graphtest/**", "**/internal/outside/**", "**/config/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/internal/format/
            - github.com/weft/weft/internal/suggest
          deny: [{ pkg: github.com/weft/weft, desc: a format knows only graphs }]
        devices:
          files: ["**/devices/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices
            - github.com/weft/weft/internal/format/quant
            - github.com/weft/weft/internal/host$
          deny: [{ pkg: github.com/weft/weft, desc: a device knows only graphs }]
        ggml:
          files: ["**/internal/ggml/wire/**", "**/internal/ggml/backend/**", "**/internal/ggml/server/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices$
            - github.com/weft/weft/devices/cpu$
            - github.com/weft/weft/internal/ggml/wire
            - github.com/weft/weft/internal/ggml/backend
            - github.com/weft/weft/internal/format/quant
          deny: [{ pkg: github.com/weft/weft, desc: a protocol and a device know only graphs }]
        split:
          files: ["**/split/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices$
            - github.com/weft/weft/internal/shard$
          deny:
            - { pkg: github.com/weft/weft, desc: planning needs only graphs and what devices advertise }
            - { pkg: net, desc: planning is pure }
            - { pkg: time, desc: planning is pure }
        net:
          files: ["**/rpc/**", "**/internal/net/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices$
            - github.com/weft/weft/rpc$
            - github.com/weft/weft/internal/format/packed
            - github.com/weft/weft/internal/net/
          deny: [{ pkg: github.com/weft/weft, desc: the network only carries messages }]
        worker:
          files: ["**/internal/worker/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/internal/format/
            - github.com/weft/weft/devices
            - github.com/weft/weft/rpc$
            - github.com/weft/weft/internal/net/
            - github.com/weft/weft/internal/shard$
            - github.com/weft/weft/internal/ggml/backend
            - github.com/weft/weft/internal/ggml/server
            - github.com/weft/weft/internal/host$
            - github.com/weft/weft/internal/worker
          deny: [{ pkg: github.com/weft/weft, desc: no worker knows a plan or a model }]
        cluster:
          files: ["**/cluster/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices$
            - github.com/weft/weft/split$
            - github.com/weft/weft/rpc$
            - github.com/weft/weft/internal/format/packed
            - github.com/weft/weft/internal/net/
            - github.com/weft/weft/internal/shard$
            - github.com/weft/weft/internal/worker/local
            - github.com/weft/weft/internal/worker/store
          deny: [{ pkg: github.com/weft/weft, desc: the engine knows no front end }]
        model-files:
          files: ["**/internal/llm/tokenizer/**", "**/internal/llm/grammar/**", "**/internal/llm/picture/**", "**/internal/llm/mmproj/**", "**/internal/llm/hub/**", "**/internal/llm/library/**", "**/internal/llm/modelfile/**", "**/internal/llm/cache/**", "**/internal/llm/spill/**", "**/internal/llm/user/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/internal/format/
            - github.com/weft/weft/internal/llm/tokenizer
            - github.com/weft/weft/internal/llm/mmproj
            - github.com/weft/weft/internal/llm/hub
            - github.com/weft/weft/internal/llm/user
          deny: [{ pkg: github.com/weft/weft, desc: these know no layer and no family }]
        text:
          files: ["**/internal/llm/prompt/**", "**/internal/llm/reply/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/internal/llm/tokenizer
            - github.com/weft/weft/internal/llm/grammar
            - github.com/weft/weft/internal/llm/reply
            - github.com/weft/weft/internal/llm/user
          deny: [{ pkg: github.com/weft/weft, desc: text knows tokens and no network }]
        nn:
          files: ["**/internal/llm/nn/**", "**/internal/llm/sample/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/internal/llm/cache
            - github.com/weft/weft/internal/llm/modelfile
            - github.com/weft/weft/internal/llm/nn
          deny: [{ pkg: github.com/weft/weft, desc: a layer knows no family }]
        models:
          files: ["**/internal/llm/models/**", "**/internal/llm/lora/**", "**/internal/llm/synth/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/internal/format/
            - github.com/weft/weft/internal/llm/tokenizer
            - github.com/weft/weft/internal/llm/picture
            - github.com/weft/weft/internal/llm/mmproj
            - github.com/weft/weft/internal/llm/modelfile
            - github.com/weft/weft/internal/llm/nn
            - github.com/weft/weft/internal/llm/models
          deny: [{ pkg: github.com/weft/weft, desc: a family knows no scheduler and no cluster }]
        schedule:
          files: ["**/internal/llm/schedule/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/cluster$
            - github.com/weft/weft/internal/llm/cache
            - github.com/weft/weft/internal/llm/nn
            - github.com/weft/weft/internal/llm/sample
            - github.com/weft/weft/internal/llm/spill
            - github.com/weft/weft/internal/llm/user
          deny: [{ pkg: github.com/weft/weft, desc: the scheduler knows no family and no text }]
        runner:
          files: ["**/internal/llm/runner/**", "**/internal/llm/source/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices
            - github.com/weft/weft/split$
            - github.com/weft/weft/cluster$
            - github.com/weft/weft/internal/llm/
          deny: [{ pkg: github.com/weft/weft, desc: the runner knows no API and no command }]
        front-ends:
          files: ["**/internal/api/**", "**/internal/ggml/gateway/**", "**/train/**", "**/llm/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/internal/format/
            - github.com/weft/weft/devices$
            - github.com/weft/weft/split$
            - github.com/weft/weft/cluster$
            - github.com/weft/weft/internal/llm/
            - github.com/weft/weft/internal/api/
            - github.com/weft/weft/internal/ggml/wire
            - github.com/weft/weft/internal/net/protocol
          deny: [{ pkg: github.com/weft/weft, desc: a front end reaches workers through cluster }]
