"""What uses runs. Each folder has a feature's logic and its report."""
