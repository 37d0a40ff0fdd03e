"""Host code that is written in LLVM's IR, because Numba would take too long even to load it."""
