import subprocess

import pytest

from ..conftest import compile_c
from . import layout


def test_every_size_and_offset_is_upstreams(tmp_path):
    assert {"TfLiteContext", "TfLiteDelegate", "TfLiteGpuDelegateOptionsV2"} < set(layout.STRUCTS)
    assert compile_c(layout.source(), tmp_path / "layout.o", "-c").exists()


def test_a_wrong_size_would_be_caught(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        compile_c(layout.source("sizeof(TfLiteNode) == 1"), tmp_path / "layout.o", "-c")
