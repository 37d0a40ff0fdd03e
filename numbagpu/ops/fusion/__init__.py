"""``@fuse`` and ``@vectorize``: several operations in one kernel."""
