"""Records a function as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor


def record_cuda_graph(device: torch.device, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Returns a function that replays `run`, and returns the same tensor each time."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        # What libraries and pools set up on first use must not be part of the graph.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run()
        torch.cuda.current_stream().wait_stream(stream)
        # Other threads, such as the embedder's, go on using the device.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = run()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
