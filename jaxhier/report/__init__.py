"""Tables, plots, the HTML page and ArviZ export."""
