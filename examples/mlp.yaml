# A two-layer perceptron that computes exclusive or, for up to 64 pairs a run.
#
#   python -c "import numpy; numpy.save('x.npy', [[0, 0], [0, 1], [1, 0], [1, 1]])"
#   go run ./cmd/coordinator graph run examples/mlp.yaml --input x=x.npy --local 1
version: 1

params:
  rows: 64

inputs:
  x: {shape: [2, rows]} # innermost first: NumPy calls this (rows, 2)

tensors:
  w1: [[1, 1], [1, 1]] # a row for each hidden unit
  b1: [0, -1]
  w2: [[-1, 2], [1, -2]] # a row for each class
  b2: [0.5, -0.5]

nodes:
  - {name: product, op: matmul, args: [w1, x]}
  - {name: biased, op: add, args: [product, b1]}
  - {name: hidden, op: relu, args: [biased]}
  - {name: scores, op: matmul, args: [w2, hidden]}
  - {name: logits, op: add, args: [scores, b2]}
  - {name: probabilities, op: softmax, args: [logits]}
  - {name: class, op: argmax, args: [logits]}

outputs: [probabilities, class]
