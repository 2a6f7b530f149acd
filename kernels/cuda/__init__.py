"""The device layer: memory, streams, graphs and kernel launches on NVIDIA's driver, with no torch.

Everything runs in the device's primary context, which torch, CuPy and `pycuda.autoprimaryctx` use too. Each call
makes that context current and then restores the caller's, so any thread may call.
"""
