"""A test rule that fails analysis."""

def _check(ctx):
    fail("the size must be small")

def _impl(ctx):
    _check(ctx)

picky_test = rule(_impl, test = True)
