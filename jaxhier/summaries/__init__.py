"""From a `Solution` to arrays: moments, quantiles, draws, replicates and leave-one-out. Pure JAX."""
