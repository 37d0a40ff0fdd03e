"""The inputs and the peers of the cases."""
