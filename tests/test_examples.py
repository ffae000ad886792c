import re

import cv2
import numpy as np
import pytest
from PIL import Image

from .conftest import ROOT, SAMPLES, python

PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


def example(name, *arguments):
    return python(ROOT / "examples" / f"{name}.py", *arguments).stdout


def test_the_face_is_found_and_drawn(tmp_path):
    text = example("faces_in_photo", "--output", tmp_path / "out.png")
    (box,) = re.findall(r"Face at \[(\d+), (\d+), (\d+), (\d+)\]", text)
    left, top, right, bottom = map(int, box)
    assert 160 < left < 200 < 250 < right < 290 and 60 < top < 100 < 160 < bottom < 200
    assert Image.open(tmp_path / "out.png").getpixel((left, top)) == (0, 255, 0)


def test_a_video_is_streamed(tmp_path):
    photo, path = cv2.imread(str(SAMPLES / "astronaut.png")), str(tmp_path / "video.avi")
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), 25, photo.shape[:2])
    for frame in (photo, np.zeros_like(photo), photo):
        writer.write(frame)
    writer.release()
    assert re.search(
        r"3 frames, 2 faces, [\d.]+ frames per second", example("faces_in_video", path)
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("java_classes", "164 of 164 nodes"),
        ("shared_egl_context", "Drew grey 204"),
        ("read_partitions", "164 nodes, from 0"),
        ("python_delegate", "Same answer: True"),
    ],
)
def test_an_example_runs(name, expected):
    assert expected in example(name)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert "Traceback" not in python("-c", "\n".join(blocks), cwd=ROOT).stderr
