# Checks of the files that changed since the upstream branch, or else since the commit before.

setup() {
  cd "$BATS_TEST_DIRNAME/../../.." || return
  base=$(git merge-base HEAD '@{upstream}' || git rev-parse --verify HEAD~ || git rev-parse --verify HEAD) ||
    skip "not a git checkout"
}

@test "changes add no trailing whitespace or conflict markers" {
  git diff --check "$base" -- .
}

@test "changed Python files parse" {
  git diff -z --name-only --relative --diff-filter=d "$base" -- '*.py' |
    xargs -0 -r -n 1 python3 -m ast >/dev/null
}
