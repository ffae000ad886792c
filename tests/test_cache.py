import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi import cache

from .conftest import script
from .graphs import assert_close, run, small_net

CASE = small_net()


def works(case=CASE, **settings):
    options = tg.Options(force_backend="opencl", **settings)
    interpreter = tg.Interpreter(None, case.content, options=options)
    assert_close(run(interpreter, case.inputs), case.expected)
    assert interpreter.report.cpu_nodes == 0


def test_kernels_are_kept_privately_and_used_by_the_next_process(private_cache):
    works()
    assert stat.S_IMODE(private_cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(entry.stat().st_mode) for entry in private_cache.iterdir()} == {0o600}
    code = """
        from tflite_gpu_cffi.check.verdict import Judge
        from tflite_gpu_cffi.delegate import compiler
        Judge.verdict = compiler._binary_of = None  # what a first load would call
        interpreter = tg.Interpreter(None, case.content, options=options)
        assert_close(run(interpreter, case.inputs), case.expected)
        assert interpreter.report.verified
    """
    script(code, "opencl")


def test_new_weights_under_one_token_never_run_old_kernels(tmp_path):
    folder = tmp_path / "deep" / "mine"
    for seed in (0, 1, 0):
        works(small_net(seed=seed), serialization_dir=folder, model_token="../../é")
    homes = {path.parent for path in tmp_path.rglob("*") if path.is_file()}
    assert homes == {folder, tmp_path / "cache"}


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-3] + bytes([b[-3] ^ 1]) + b[-2:]],
)
def test_a_damaged_entry_is_rebuilt(private_cache, damage):
    tg.load(CASE.content, backend="opencl").close()
    for entry in private_cache.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    with tg.load(CASE.content, backend="opencl") as model:
        assert_close(model(*CASE.inputs), CASE.expected)
    assert all(cache.Cache(private_cache).get(entry.stem) for entry in private_cache.iterdir())


def test_a_folder_that_cannot_be_written_costs_only_time(monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, "/proc/no/such/folder")
    works()


def test_a_full_disk_costs_only_time(private_cache):
    code = """
        import resource
        tg.load(case.content, backend=backend, cache=False).close()  # fills the driver's own cache
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        model = tg.load(case.content, backend=backend)
        assert_close(model(*case.inputs), case.expected)
        assert model.report.cpu_nodes == 0
    """
    script(code, "opencl")
    assert not list(private_cache.glob("*"))


def test_processes_can_fill_it_at_once():
    code = "assert_close(tg.load(case.content, backend=backend)(*case.inputs), case.expected)"
    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(script, [code] * 3, ["opencl"] * 3))) == 3


def test_it_can_be_turned_off_and_cleared(private_cache, monkeypatch):
    works(cache=False)
    with monkeypatch.context() as patch:
        patch.setenv(cache.FOLDER_VARIABLE, "off")
        works()
    assert not private_cache.exists()
    works()
    (private_cache / "notes.txt").write_text("not ours")
    tg.clear_cache()
    assert os.listdir(private_cache) == ["notes.txt"]


def test_the_least_recently_used_go_first_and_so_does_a_killed_writers_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    store = cache.Cache(tmp_path)
    (tmp_path / "partial-x.tflite-gpu").write_bytes(bytes(900))
    store.put("a", bytes(700))
    store.put("b", bytes(700))
    for age, name in enumerate(["partial-x", "a", "b"]):
        os.utime(tmp_path / f"{name}.tflite-gpu", (age, age))
    assert store.get("a")
    store.put("c", bytes(1200))
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c"]
