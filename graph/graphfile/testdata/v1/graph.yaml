# Every key of version 1, and every operation but steer and the two attentions.
version: 1
params:
  rows: 4
inputs:
  x: {shape: [3, rows], type: f32, on: cpu}
state:
  total: {shape: [3, 2]}
  packed: {shape: [32, 2], type: q8_0}
tensors:
  two: 2
  bounds: [0.5, 4]
  gain: {shape: [3], values: [1, 2, 3]}
  ids: {type: i32, values: [1, 0]}
  picks: {type: i32, values: [[2], [0]]}
  positions: {type: i32, values: [3, 5]}
  frequencies: [1, 0.1]
  shares: [[0.25], [0.75]]
  w: {file: matrix.npy, type: f16}
  wide: {file: wide.npy}
  quantised: {file: weights.gguf}
  renamed: {file: weights.gguf, tensor: quantised}
nodes:
  - {name: matmul, op: matmul, args: [w, x], on: cpu}
  - {name: add, op: add, args: [x, gain]}
  - {name: sub, op: sub, args: [add, two]}
  - {name: mul, op: mul, args: [sub, x]}
  - {name: div, op: div, args: [mul, gain]}
  - {name: scale, op: scale, args: [div], scale: 0.1, bias: -1}
  - {name: clamp, op: clamp, args: [x, bounds]}
  - {name: sqrt, op: sqrt, args: [clamp]}
  - {name: exp, op: exp, args: [scale]}
  - {name: erf, op: erf, args: [scale]}
  - {name: step, op: step, args: [scale]}
  - {name: round, op: round, args: [exp]}
  - {name: relu, op: relu, args: [scale]}
  - {name: gelu, op: gelu, args: [scale]}
  - {name: gelu_erf, op: gelu_erf, args: [scale]}
  - {name: silu, op: silu, args: [scale]}
  - {name: tanh, op: tanh, args: [scale]}
  - {name: swiglu, op: swiglu, args: [scale, x]}
  - {name: sum, op: sum, args: [x]}
  - {name: mean, op: mean, args: [x]}
  - {name: logsumexp, op: logsumexp, args: [x]}
  - {name: argmax, op: argmax, args: [x]}
  - {name: top_k, op: top_k, args: [x], count: 2}
  - {name: softmax, op: softmax, args: [x]}
  - {name: rms_norm, op: rms_norm, args: [x, gain], epsilon: 0.5}
  - {name: layer_norm, op: layer_norm, args: [x, gain, gain]}
  - {name: get_rows, op: get_rows, args: [w, ids]}
  - {name: set_rows, op: set_rows, args: [total, get_rows, ids]}
  - {name: quantize_rows, op: quantize_rows, args: [packed, wide, ids]}
  - {name: copy, op: copy, args: [quantize_rows], type: f32}
  - {name: packed_sum, op: sum, args: [copy]}
  - {name: gather, op: gather, args: [get_rows, picks]}
  - {name: scatter, op: scatter, args: [gather, picks], shape: [4]}
  - {name: concat, op: concat, args: [gather, get_rows], axis: 0}
  - {name: permute, op: permute, args: [concat], order: [1, 0]}
  - {name: slice, op: slice, args: [concat], axis: 0, start: 1, count: 2}
  - {name: view, op: view, args: [concat], shape: [2, 2], strides: [4, 12], offset: 4}
  - {name: reshape, op: reshape, args: [concat], shape: [4, 1, 2]}
  - {name: rope, op: rope, args: [reshape, positions, frequencies], halves: true}
  - {name: expert, op: reshape, args: [concat], shape: [4, 1, 2]}
  - {name: chosen, op: reshape, args: [ids], shape: [1, 2]}
  - {name: matmul_experts, op: matmul_experts, args: [expert, rope, chosen]}
  - {name: mix, op: mix, args: [matmul_experts, shares]}
  - {name: im2col, op: im2col, args: [concat], kernel: [2, 1], strides: [2, 1], padding: [1, 0], dilation: [2, 1], bias: 7}
  - {name: col2im, op: col2im, args: [im2col], shape: [4, 2], kernel: [2, 1], strides: [2, 1], padding: [1, 0], dilation: [2, 1]}
  - {name: max_pool, op: max_pool, args: [concat], kernel: [2, 2]}
  - {name: avg_pool, op: avg_pool, args: [concat], kernel: [2, 2], strides: [1, 1], padding: [1, 0]}
  - {name: from_gguf, op: get_rows, args: [quantised, ids]}
  - {name: from_renamed, op: get_rows, args: [renamed, ids]}
  - {name: both, op: add, args: [from_gguf, from_renamed]}
  - {name: gguf_sum, op: sum, args: [both]}
outputs: [matmul, scale, sqrt, exp, erf, step, round, relu, gelu, gelu_erf, silu, tanh, swiglu, sum, mean, logsumexp,
  argmax, top_k, softmax, rms_norm, layer_norm, set_rows, packed_sum, scatter, permute, slice, view, rope, mix, im2col,
  col2im, max_pool, avg_pool, gguf_sum]
