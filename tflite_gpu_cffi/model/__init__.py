"""Layer 4: ``load()``, the drop-in ``Interpreter``, the check against the CPU, and streams."""
