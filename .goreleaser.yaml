# `make release` runs this, and gives it CUDA's headers.
version: 2
project_name: weft
dist: dist/release

builds:
  - &portable
    id: coordinator
    binary: coordinator
    main: ./cmd/coordinator
    env: [CGO_ENABLED=0]
    goos: [darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w] # the programs take their version from the tag, through Go's build information
    mod_timestamp: "{{ .CommitTimestamp }}"
  - <<: *portable
    id: worker
    binary: worker
    main: ./cmd/worker
  # These load NVIDIA's driver if there is one, and so need cgo and glibc.
  - &cuda
    <<: *portable
    id: coordinator-cuda
    goos: [linux]
    tags: [cuda]
    env:
      - CGO_ENABLED=1
      - CC={{ if eq .Arch "arm64" }}aarch64{{ else }}x86_64{{ end }}-linux-gnu-gcc
  - <<: *cuda
    id: worker-cuda
    binary: worker
    main: ./cmd/worker

archives:
  # With no version in the names, the install scripts need only their folder's address.
  - name_template: "weft_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    wrap_in_directory: true
    files: [README*, LICENSE*, CHANGELOG*, docs, deploy/systemd/*]

checksum:
  name_template: checksums.txt

release:
  disable: true
