"""Layer 3: pure functions that turn TFLite nodes into steps that the delegate gets right."""
