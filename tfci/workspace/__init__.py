"""The user's checkout: finding it, git, tfci's own worktree, and undoing tfci's changes."""
