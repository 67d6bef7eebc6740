"""From a model to a `Solution`, a mode or chains. Pure JAX."""
