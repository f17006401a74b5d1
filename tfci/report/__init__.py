"""Reports for people and pipelines: the terminal, output files, pages and CI hosts."""
