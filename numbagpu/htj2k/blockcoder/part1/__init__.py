"""The classic block coder of JPEG 2000 Part 1 (EBCOT), from one source for the GPU and the host."""
