"""A call: its operands, its stream, its cached program, and its order among other streams."""
