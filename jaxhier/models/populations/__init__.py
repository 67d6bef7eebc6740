"""The distributions from which groups draw their θ, each with its priors and its conjugate update."""
