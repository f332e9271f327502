version: 2
project_name: weft

# These are the CPU builds. The CUDA build needs cgo: see docs/cuda.md.
builds:
  - &program
    id: coordinator
    binary: coordinator
    main: ./cmd/coordinator
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w] # the programs take their version from the tag, through Go's build information
    mod_timestamp: "{{ .CommitTimestamp }}"
  - <<: *program
    id: worker
    binary: worker
    main: ./cmd/worker

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    wrap_in_directory: true
    files: [README*, LICENSE*, docs/*.md, deploy/systemd/*]

checksum:
  name_template: checksums.txt

release:
  draft: true
