"""Times a model on this machine, and compares several machines' results."""

from edge_infer.bench.compare import comparison_plot, comparison_table
from edge_infer.bench.report import BenchReport, Timing
from edge_infer.bench.stages import bench

__all__ = ["BenchReport", "Timing", "bench", "comparison_plot", "comparison_table"]
