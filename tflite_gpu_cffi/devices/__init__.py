"""Layer 2: which GPUs there are, and the contexts in which they are used."""
