"""A host built on pycuda hands edge-infer frames and features that are already on the GPU.

python examples/pycuda_host.py [MODEL]
"""

import sys

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401 (edge-infer works in the primary context; pycuda.autoinit makes another)
from pycuda import driver, gpuarray

from edge_infer import ViewClassifier
from edge_infer.kernels.mahalanobis import MahalanobisHead, mahalanobis
from edge_infer.synthetic import FOUR_CHAMBERS, draw_scan

stream = driver.Stream()
rng = np.random.default_rng(0)
grabbed = driver.pagelocked_empty((540, 720), np.uint8)


def frames():
    """Stands for a frame grabber.

    pycuda's arrays name no stream. edge-infer reads them on the default stream, which waits for every stream that
    was not made non-blocking. With one that was, synchronise it before handing the frame over.
    """
    for _ in range(10):
        grabbed[:] = draw_scan(FOUR_CHAMBERS, rng, *grabbed.shape)
        yield gpuarray.to_gpu_async(grabbed, stream=stream)


with ViewClassifier.load(sys.argv[1] if len(sys.argv) > 1 else None) as model:
    for result in model.stream(frames()):
        print(model.backend, result.frame, result.view or "unknown", f"{result.score:.0f}")

# The fused head by itself, on features from the host's own network.
means = rng.normal(size=(3, 1536)).astype(np.float32)
head = MahalanobisHead(means, whitening=np.eye(1536))
features = gpuarray.to_gpu(means)
found = mahalanobis(features, head, stream=stream.handle)
nearest = np.empty(len(means), np.int32)
stream.synchronize()
driver.memcpy_dtoh(nearest, found.nearest.address)
print("nearest classes:", nearest)
