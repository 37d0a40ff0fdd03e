"""Device and pinned memory, and how long each piece of it must live."""
