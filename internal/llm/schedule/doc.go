// Package schedule runs a network for many requests at once. Its core, the
// scheduler, only decides: it takes arrivals, drafts and the outputs of runs, and
// returns runs and tokens, with no goroutine, clock or I/O of its own. An [Engine]
// joins it to clients and a program. All work on a model passes through here, so this is
// the one place that starts again after a loss.
//
// It leans on two promises of a program. Runs take effect in the order in which they
// start. And a row's result does not depend on the rest of its batch, so the order
// of work, a replay or a draft changes no token.
//
// A user's share is the larger of its fractions of the slots and of the cache's pages. A free
// slot goes to the smallest share, and each step's prompt tokens to the user who has had the
// fewest. Time without a prompt earns no credit. The choices of one request share their turns.
// A sequence that loses its slot keeps its state while there is room.
package schedule
