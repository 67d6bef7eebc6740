"""What `fit` and `fit_many` return: the results of each method behind one interface, with labels."""
