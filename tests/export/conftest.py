import pytest

from tests.support.scans import cli


@pytest.fixture(scope="session", params=["fp16", "int8"])
def lowered_path(request, checkpoint, tmp_path_factory):
    """Few frames are held out here, and one of them is worth more than the default margin."""
    out = tmp_path_factory.mktemp("lowered") / request.param
    done = cli("export", checkpoint, "--out", out, "--precision", request.param, "--margin", 0.03)
    assert all(word in done.stdout for word in ("accuracy", "AUROC", "decisions changed"))
    return out
