// Package integration tests weft's programs on separate hosts, with real faults.
//
//	go test -tags integration ./integration
//
// The hosts are containers where a local Docker engine with Compose answers, and else
// network namespaces, which need root. Both need Linux, iproute2 and nftables, and the
// tests skip without them. The flag -driver (docker or namespaces) chooses, and makes that
// skip a failure. The hosts' network has no route out. -artifacts keeps every program's log.
//
// Answers come from a tiny random model, and are compared token for token with an undisturbed
// run. The network is slowed until a fault has landed, and the coordinator's log must show
// that it landed in the phase named. In the chaos tests, the seed fixes the faults and their
// order, but not the instant at which each lands.
package integration
