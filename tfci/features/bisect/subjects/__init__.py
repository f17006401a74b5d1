"""What a bisection steps through: the commits of a checkout, or the versions of a package."""
