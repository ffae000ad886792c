"""Drivers that get things wrong."""

from tflite_gpu_cffi.delegate.compiler import Compiled


def rewriting_driver(monkeypatch, rewrite):
    """The driver compiles ``rewrite(source)`` in place of each source."""
    acquire = Compiled.acquire

    def wrongly(self, sources):
        changed = {x: rewrite(x) for x in sources}
        acquire(self, changed.values())
        self.kernels.update({source: self.kernels[wrong] for source, wrong in changed.items()})

    monkeypatch.setattr(Compiled, "acquire", wrongly)


def faulty_driver(monkeypatch, text, wrong_text, when=lambda source: True):
    """The driver compiles ``wrong_text`` in place of ``text``."""
    rewriting_driver(monkeypatch, lambda x: x.replace(text, wrong_text) if when(x) else x)
