"""Transforms on cuFFT.

``planner`` turns a transform of any views into the executions that ``batches`` describes, and
``callback_steps`` adds a caller's load and store. The other modules compile and link those.
"""
