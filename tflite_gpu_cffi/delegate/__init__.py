"""Layer 3: the Java classes, and the mechanism behind every way in."""
