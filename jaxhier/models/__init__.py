"""The model contract, priors, and one file for each model."""
