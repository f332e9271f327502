// Package integration tests weft's programs on separate hosts, with real faults.
//
//	go test -tags integration ./integration
//
// The hosts are containers where a Docker engine answers, and else network
// namespaces. docs/recovery.md says what each needs.
package integration
