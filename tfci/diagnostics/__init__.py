"""Finding the real error in what a compiler, a test runner or a sanitizer printed."""
