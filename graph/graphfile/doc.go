// Package graphfile loads a graph that a person wrote as YAML or JSON:
//
//	version: 1
//	tensors:
//	  a: [1, 2, 3]
//	  b: {file: b.npy}
//	nodes:
//	  - {name: sum, op: add, args: [a, b], on: cuda}
//	outputs: [sum]
//
// Operations and their attributes are those of package graph, by the same
// names. The format is described in docs/reference/graph-file.md.
package graphfile
