"""Times cuBLAS on f16 matrices: cublas.py KxNxM...

K is the length of a row, N the rows of the weight and M those of the
activations. The lines that it prints are in the format of Go's benchmarks.
"""

import sys

import torch

PRODUCTS = 50
ROUNDS = 5


def seconds_per_product(k: int, n: int, m: int) -> float:
    """Replays a CUDA graph, so that Python's overhead is not counted."""
    weight = torch.randn(n, k, device="cuda", dtype=torch.float16)
    rows = torch.randn(m, k, device="cuda", dtype=torch.float16)
    result = rows @ weight.T
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(PRODUCTS):
            torch.matmul(rows, weight.T, out=result)
    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000 / PRODUCTS)
    return sorted(times)[ROUNDS // 2]


def main() -> None:
    if not torch.cuda.is_available():
        print("this PyTorch cannot use the GPU", file=sys.stderr)
        return
    for shape in sys.argv[1:]:
        k, n, m = map(int, shape.split("x"))
        rate = 2 * k * n * m / seconds_per_product(k, n, m) / 1e12
        print(f"BenchmarkCuBLAS/{shape} {PRODUCTS} {rate:.1f} TFLOP/s")


if __name__ == "__main__":
    main()
