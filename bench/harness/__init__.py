"""How a case is timed, checked and saved."""
