"""Running one of the parts into which a job is split over machines."""
