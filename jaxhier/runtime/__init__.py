"""The host loop around the pure functions: float64, padding, chunks, devices, and a finer retry."""
