"""Finding the commit that broke something."""
