"""`--failed` and `--from`: which earlier run is meant, what it left open, and the request that runs that."""
