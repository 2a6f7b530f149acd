import pytest

from tests.scans import cli


@pytest.fixture(scope="session", params=["fp16", "int8"])
def lowered_path(request, checkpoint):
    """Few frames are held out here, and one of them is worth more than the default margin."""
    out = checkpoint.with_name(request.param)
    done = cli("export", checkpoint, "--out", out, "--precision", request.param, "--margin", 0.03)
    assert all(word in done.stdout for word in ("accuracy", "AUROC", "decisions changed"))
    return out
