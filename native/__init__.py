"""Builds libtensorflowlite_gpu_delegate. Run ``python -m native`` to build it by itself."""
