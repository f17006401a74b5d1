#!/bin/sh
echo "picture of $TEST_TARGET" >"$TEST_UNDECLARED_OUTPUTS_DIR/screen.txt"
echo "this is $TEST_TARGET"
exit 1
