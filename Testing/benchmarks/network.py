"""Time the bundled network and one warp on 256 x 256 x 96 voxels. Needs no data, and no SimpleITK.

From the repository's root: python -m Testing.benchmarks.network [cpu|cuda]
"""

import statistics
import sys
import time

import torch

from LungDIRLib.networks.cascade import warp_by
from LungDIRLib.networks.weights import load_model


@torch.no_grad()
def network_seconds(device, runs=5):
    cascade, times = load_model(None, device).cascade, []
    target, source = torch.rand(2, 1, 256, 256, 96, device=device)
    for _ in range(1 + runs):
        began = time.perf_counter()
        warp_by(source, cascade.at_full_size(cascade(target, source)[-1], target))[0, 0, 0, 0].item()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


if __name__ == "__main__":
    print(f"{network_seconds(torch.device(sys.argv[1] if sys.argv[1:] else 'cpu')):.3f} s")
