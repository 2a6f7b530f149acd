"""Takes many files through a model: in this process or on a Ray cluster, and on from where an earlier run stopped."""

from edge_infer.archive.files import run_files
from edge_infer.archive.jobs import Job, Outcome, list_files
from edge_infer.archive.run import run_archive

__all__ = ["Job", "Outcome", "list_files", "run_archive", "run_files"]
