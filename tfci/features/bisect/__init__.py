"""Finding the commit that broke something. `session` has the loop."""
