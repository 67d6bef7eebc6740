"""Special functions, quadrature rules and random samplers. Nothing here knows a model."""
