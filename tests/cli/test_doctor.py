"""The doctor, with each fault really set up. These expect a machine with Mesa and no GPU."""

import json
import os

import pytest

from tflite_gpu_cffi.devices import choice

from ..conftest import compile_c, python
from ..devices.test_choice import NO_DRIVERS

MESA_ONLY = {"OCL_ICD_VENDORS": "rusticl.icd", "RUSTICL_ENABLE": "llvmpipe"}


def doctor(*arguments, status=3, **env):
    command = ["-m", "tflite_gpu_cffi", "doctor", "--device", "llvmpipe", *arguments]
    text = python(*command, env={**MESA_ONLY, **env}, status=status).stdout
    return json.loads(text) if "--json" in arguments else text


def test_a_machine_with_only_software_drivers():
    found = doctor("--json")
    assert found["library"]["origin"] == "the wheel"
    assert [result["works"] for result in found["backends"].values()] == [True, True]
    assert found["backends"]["opengl"]["devices"][-1]["version"].startswith("OpenGL ES 3")
    assert "Only a software driver works" in doctor()


def test_no_drivers():
    text = doctor(status=1, **NO_DRIVERS)
    assert "apt-get install mesa-opencl-icd" in text
    assert "apt-get install libegl-mesa0" in text


@pytest.mark.parametrize(
    ("loader", "broken", "package"),
    [("libEGL.so.1", "opengl", "libegl1"), ("libOpenCL.so.1", "opencl", "ocl-icd-libopencl1")],
)
def test_a_loader_that_cannot_be_opened_stops_only_its_back_end(tmp_path, loader, broken, package):
    (tmp_path / loader).touch()
    backends = doctor("--json", LD_LIBRARY_PATH=str(tmp_path))["backends"]
    assert f"apt-get install {package}" in backends.pop(broken)["detail"]
    assert backends.popitem()[1]["works"]


def test_gles_below_3_1():
    result = doctor("--json", MESA_GLES_VERSION_OVERRIDE="3.0")["backends"]["opengl"]
    assert not result["works"]
    assert "needs OpenGL ES 3.1" in result["detail"]


def test_a_driver_that_crashes_is_a_finding(tmp_path):
    source = "#include <signal.h>\n__attribute__((constructor)) void f(void) { raise(SIGSEGV); }"
    driver = compile_c(source, tmp_path / "driver.so", "-shared", "-fPIC")
    (tmp_path / "bad.icd").write_text(str(driver))
    backends = doctor("--json", OCL_ICD_VENDORS=str(tmp_path))["backends"]
    assert "crashed (SIGSEGV)" in backends["opencl"]["detail"]
    assert backends["opengl"]["works"]


def test_a_library_that_is_none(tmp_path):
    (tmp_path / "x.so").write_text("text")
    assert "not a shared library" in doctor("--library", tmp_path / "x.so", status=1)


def test_advice_on_access_and_containers(monkeypatch):
    nodes = ["/dev/dri/renderD128"]
    monkeypatch.setattr(choice.glob, "glob", lambda pattern: nodes if "render" in pattern else [])
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert "usermod -aG render" in choice.access_advice()
    nodes.clear()
    monkeypatch.setattr(os.path, "exists", lambda path: path == "/.dockerenv")
    assert "--device /dev/dri" in choice.access_advice()
