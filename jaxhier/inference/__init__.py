"""From a model to its posterior: grids, modes, HMC and batches."""
