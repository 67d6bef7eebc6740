"""Reading tables, effect sizes and the bundled data sets."""
