"""The fused backbone for a GPU, in Triton: channels last, float16 in memory, and float32 sums.

filter_kernels    a block up to its squeeze
project_kernels   a block from its gate on
top_kernels       what follows the last block
layers            what those kernels share
tiles             the ways to share a block's work among programs
planner           packs the weights, lays the buffers out, and lists the launches
tuner             times the tiles on a device
"""
