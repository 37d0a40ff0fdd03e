"""Operands, streams, memory, caches and launching. ``call.run`` applies the rules of every call.

Finalizers here only put things on a queue. They can fire on any thread, inside any lock and at
interpreter exit, so the driver calls that follow from them are made by later calls.
"""
