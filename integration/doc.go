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
//
// TestChaos strikes five times at each answer, on five workers of which the model needs two. An
// answer must have the undisturbed tokens, or a clear error if fewer than two workers are sound.
//
// TestServersSurviveChaos needs namespaces. It has two clusters, each of four workers and two
// servers: one where layers move, and one where servers make copies. It fails on:
//
//   - a wrong token, in a whole stream or one that was cut short;
//   - an error, unless the stream's server was ended or the error names a lost worker or link;
//   - a stream that waits 60 s for a token;
//   - a leaked lease, plan, buffer or memory, or more than two leaked goroutines or descriptors;
//   - a run in which no fault landed in a load, a prompt, an answer, a recovery, a move or a copy
//     to a mirror. -v prints the count for each.
package integration
