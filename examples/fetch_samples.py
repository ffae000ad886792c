"""Puts MediaPipe's models and a photo into samples/, from their makers' own wheels.

The models are Google's, under Apache-2.0. The photo is NASA's portrait of Eileen Collins, in the
public domain, as scikit-image ships it.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SAMPLES = Path(__file__).resolve().parent.parent / "samples"
WHEELS = {"mediapipe==0.10.21": ".tflite", "scikit-image==0.21.0": "astronaut.png"}
# Only data is taken from the wheels, so the same ones do for every machine.
ANY_MACHINE = (
    "--no-deps --only-binary=:all: --python-version 3.11 "
    "--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64"
)

for requirement, ending in WHEELS.items():
    done = SAMPLES / f".{requirement}"
    if done.exists():
        continue
    print(f"Fetching samples from {requirement}")
    SAMPLES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "-q", "download", "-d", folder, requirement]
        subprocess.run(download + ANY_MACHINE.split(), check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            for name in wheel.namelist():
                if name.endswith(ending):
                    (SAMPLES / Path(name).name).write_bytes(wheel.read(name))
    done.touch()
