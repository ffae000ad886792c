import shutil
import subprocess

import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.abi import library

from ..conftest import compile_c, python, script


def test_importing_opens_no_library_and_starts_no_thread():
    code = (
        "import threading, tflite_gpu_cffi as tg; tg.load, tg.GpuDelegate, tg.Pointer\n"
        "maps = open('/proc/self/maps').read()\n"
        "assert not any(name in maps for name in ('gpu_delegate', 'libEGL', 'libOpenCL'))\n"
        "assert threading.active_count() == 1"
    )
    python("-c", code)


def test_every_public_name_exists():
    assert all(getattr(tg, name).__name__ == name for name in tg.__all__)


def test_the_library_needs_only_the_c_and_cpp_runtimes():
    listing = subprocess.check_output(["readelf", "-d", library.BUNDLED], text=True)
    needed = {row.split("[")[1].split(".")[0] for row in listing.splitlines() if "NEEDED" in row}
    runtimes = {"libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++"}
    assert "libc" in needed
    assert all(name in runtimes or name.startswith("ld-linux") for name in needed)
    assert (library.BUNDLED.parent / "licenses/tensorflow.txt").stat().st_size > 1000


def test_the_argument_comes_before_the_variable_and_that_before_the_wheel(tmp_path, monkeypatch):
    assert library.find_library().origin == "the wheel"
    first, second = (shutil.copy(library.BUNDLED, tmp_path / name) for name in ("a.so", "é b.so"))
    monkeypatch.setenv(library.PATH_VARIABLE, str(second))
    assert library.find_library().path == str(second)
    assert library.find_library(first).path == str(first)


def test_the_loader_path_comes_last(tmp_path):
    shutil.copy(library.BUNDLED, tmp_path)
    code = """
        from tflite_gpu_cffi.abi import library
        library.BUNDLED = "/nowhere"
        print(library.find_library().path)
        assert_close(tg.load(case.content)(*case.inputs), case.expected)
    """
    assert str(tmp_path) in script(code, env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout


def test_a_failure_lists_each_place():
    code = """
        from tflite_gpu_cffi.abi import library
        library.BUNDLED = "/no/bundled.so"
        tg.load(case.content, library="/no/argument.so")
    """
    message = script(code, env={library.PATH_VARIABLE: "/no/variable.so"}, status=1).stderr
    assert message.count("no such file") == 3
    assert "the system's loader path" in message


def test_a_wrong_file_is_named_for_what_it_is(tmp_path):
    stranger = compile_c("int x;", tmp_path / "stranger.so", "-shared")
    foreign = bytearray(library.BUNDLED.read_bytes())
    foreign[18:20] = (243).to_bytes(2, "little")
    (tmp_path / "foreign.so").write_bytes(foreign)
    (tmp_path / "text.so").write_text("version https://git-lfs")
    for path, reason in [
        (stranger, "lacks the symbols"),
        (tmp_path / "foreign.so", "another architecture: riscv64"),
        (tmp_path / "text.so", "not a shared library"),
    ]:
        with pytest.raises(tg.LibraryNotFoundError, match=reason):
            tg.GpuDelegate(tg.Options(library=path))


def test_the_librarys_messages_go_to_logging_and_not_to_stderr(backend):
    code = """
        import logging
        logging.basicConfig(level=logging.DEBUG, stream=sys.stdout)
        tg.load(case.content, backend=backend, verify=False)
    """
    done = script(code, backend)
    assert "tflite_gpu_cffi.native:Created TensorFlow Lite delegate for GPU" in done.stdout
    assert "delegate for GPU" not in done.stderr
