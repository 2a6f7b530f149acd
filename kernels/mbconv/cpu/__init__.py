"""The fused backbone for a CPU, in numba.

targets    which instructions this processor gets
vector     the vector type and its operations: the only file that knows instructions or addresses
layout     packs the weights, and sizes every buffer
kernels    the work of one task
schedule   shares the tasks among threads
helpers    the threads
runner     what Python calls
"""
