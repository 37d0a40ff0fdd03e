"""From the bytes of frames to their samples, by the route that suits each transfer syntax."""
