"""What is stored of runs: the output folder, the record in it, and the history."""
