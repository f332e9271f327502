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
          allow: [github.com/weft/weft/internal/packed]
          deny: [{ pkg: github.com/weft/weft, desc: graph is the lowest layer }]
        devices:
          files: ["**/devices/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices
            - github.com/weft/weft/internal/quant
          deny: [{ pkg: github.com/weft/weft, desc: a device knows only graphs }]
        split:
          files: ["**/split/**", "!$test"]
          list-mode: lax
          allow: [github.com/weft/weft/graph$, github.com/weft/weft/devices$, github.com/weft/weft/internal/shard$]
          deny:
            - { pkg: github.com/weft/weft, desc: planning needs only graphs and what devices advertise }
            - { pkg: net, desc: planning is pure }
            - { pkg: time, desc: planning is pure }
        ggml:
          files: ["**/internal/ggml/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/weft/weft/graph$
            - github.com/weft/weft/devices$
            - github.com/weft/weft/internal/ggml
            - github.com/weft/weft/internal/quant
          deny: [{ pkg: github.com/weft/weft, desc: a protocol and a device know only graphs }]
        engine:
          files: ["**/rpc/**", "**/internal/member/**", "**/internal/store/**", "**/internal/worker/**", "!$test"]
          deny:
            - { pkg: github.com/weft/weft/cluster, desc: the coordinator is a layer above }
            - { pkg: github.com/weft/weft/internal/llm, desc: no worker knows what a model is }
        cluster:
          files: ["**/cluster/**", "!$test"]
          deny: [{ pkg: github.com/weft/weft/internal/llm, desc: the engine knows no front end }]
        front-ends:
          files: ["**/internal/llm/**", "**/internal/api/**", "**/internal/gateway/**", "**/train/**", "!$test"]
          deny:
            - { pkg: github.com/weft/weft/rpc, desc: a front end reaches workers through cluster }
            - { pkg: github.com/weft/weft/internal/worker, desc: a front end reaches workers through cluster }
