"""`tfci explain`: why a run executed its actions, and where its time went."""
