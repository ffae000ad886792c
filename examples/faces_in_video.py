"""Counts faces in a video file, or from a camera such as 0. Needs opencv-python-headless."""

import sys
import time

import blazeface
import cv2

import tflite_gpu_cffi as tg

source = sys.argv[1] if len(sys.argv) > 1 else "0"
video = cv2.VideoCapture(int(source) if source.isdecimal() else source)
if not video.isOpened():
    sys.exit(f"Cannot open {source}.")


def frames():
    while (frame := video.read()[1]) is not None:
        small = cv2.resize(frame, (blazeface.SIZE, blazeface.SIZE), interpolation=cv2.INTER_AREA)
        yield blazeface.as_input(small[..., ::-1])


with tg.load(blazeface.MODEL) as model:
    start, faces = time.perf_counter(), 0
    for count, result in enumerate(model.map(frames()), 1):
        faces += len(blazeface.faces(result))
        rate = count / (time.perf_counter() - start)
        print(f"\r{count} frames, {faces} faces, {rate:.1f} frames per second", end="", flush=True)
print()
