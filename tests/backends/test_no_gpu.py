"""What a machine with no GPU says and does."""

import json
from types import SimpleNamespace

import pytest
from pydicom.examples import get_path

from edge_infer import doctor
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.backends.tensorrt_library import TensorRt
from edge_infer.errors import BackendError
from edge_infer.kernels.mbconv.cpu.targets import TARGET
from edge_infer.model_folder import ModelFolder
from tests.support.scans import cli, without

CINE = get_path("ybr_color")
ON_THE_CPU = "onnxruntime" if TARGET.name == "portable" else "native"
CAUSES = ("no NVIDIA driver", "CUDA_ERROR_NO_DEVICE", "cuda-bindings is missing")


@pytest.mark.parametrize("backend", ["tensorrt", "cuda", "onnxruntime-cuda"])
@pytest.mark.parametrize("command", [["run", "--video", CINE], ["bench"]])
def test_gpu_backend_by_name_exits_with_the_cause(backend, command):
    done = cli(*command, "--backend", backend, status=2)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert f"backend {backend}: " in done.stderr
    assert any(cause in done.stderr for cause in CAUSES)


def test_auto_runs_on_the_cpu_and_loads_no_gpu_backend():
    done = without(["triton", "edge_infer.backends.tensorrt"], "run", "--video", CINE, "--json")
    assert json.loads(done.stdout)["backend"] == ON_THE_CPU
    assert f"Backend: {ON_THE_CPU} (not tensorrt or cuda or onnxruntime-cuda, since " in done.stderr


def test_build_readies_the_cpu_kernels_with_no_tensorrt():
    done = without(["tensorrt", "tensorrt_rtx", "torch"], "build")
    assert (done.returncode, done.stdout) == (0, "The kernels of the native backend are ready.\n"), done.stderr
    assert "Not tensorrt, since" in done.stderr


def test_doctor():
    found = json.loads(cli("doctor", "--json").stdout)
    assert (found["auto"], found["backends"]["onnxruntime"], found["machine"]["gpus"]) == (ON_THE_CPU, None, [])
    assert any(cause in found["backends"]["tensorrt"] for cause in CAUSES)
    assert "works, and is what auto chooses" in cli("doctor").stdout


def test_doctor_sees_two_onnx_runtimes(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "overwrite each other" in doctor.diagnose().problems[0]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_silent_fallback_to_the_cpu_is_refused(monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession.get_providers", lambda _: ["CPUExecutionProvider"])
    with pytest.raises(BackendError, match=r"cannot start its CUDA provider|cannot load"):
        OnnxSession(ModelFolder.open(None).network().head.onnx_graph(), 1, "CUDAExecutionProvider")


def test_old_tensorrt_is_refused():
    with pytest.raises(BackendError, match=r"8\.6\.2 is too old"):
        TensorRt(SimpleNamespace(__name__="tensorrt", __version__="8.6.2"))
