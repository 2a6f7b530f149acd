"""The fused backbone for a GPU, in Triton: channels last, float16 in memory, and float32 sums.

triton_kernels   three kernels for a block, and three for what follows the last
planner          packs the weights, lays the buffers out, and lists the ways to launch each step
tuner            times those ways on a device
"""
