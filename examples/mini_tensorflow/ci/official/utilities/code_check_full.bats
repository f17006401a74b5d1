# Checks of the whole tree.

setup() {
  cd "$BATS_TEST_DIRNAME/../../.." || return
}

@test "every test file is named in its BUILD file" {
  while read -r file; do
    echo "$file"
    grep -qF "\"${file##*/}\"" "${file%/*}/BUILD"
  done < <(find tensorflow -name '*_test.c' -o -name '*_test.py')
}

@test "lock files pin every requirement" {
  run grep -vE '^(#|$|[^ ]+==)' requirements_lock_*.txt
  echo "$output"
  [ "$status" -eq 1 ]
}
