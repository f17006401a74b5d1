"""Finding the targets of a job that a change affects."""
