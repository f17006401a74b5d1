"""Looking after a checkout and its machine: `init`, `doctor`, `clean` and version bumps."""
