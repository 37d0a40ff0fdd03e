"""Transforms on cuFFT.

``planner`` turns a transform of any views into the executions that ``batches`` describes, and
``callbacks`` adds a caller's load and store. The other modules compile, link and launch those.
"""
