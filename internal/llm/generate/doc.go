// Package generate runs a language model's graph. An [Engine] generates for many
// requests at once, and a [Session] scores one given text.
//
// Both lean on two promises of a program. Runs take effect in the order in which
// they start, so a page of the cache can be shared or reused as soon as the run
// that fills it has left. And a row's result does not depend on the rest of its
// batch, so the order of work, a replay or a guess changes no token.
package generate
