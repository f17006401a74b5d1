"""Bisecting the versions of a package that an index has, with no checkout and no build."""
