# Two sums that share nothing, so two workers compute them at the same time.
#
#   go run ./cmd/coordinator graph run examples/two-workers.yaml --local 2
version: 1

tensors:
  a: [1, 2, 3]
  b: [4, 5, 6]
  c: [10, 20]
  d: [1, 2]

nodes:
  - {name: first, op: add, args: [a, b], on: "#0"}
  - {name: second, op: add, args: [c, d], on: "#1"}

outputs: [first, second]
