name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # The tests of a full disk mount a small one in a user namespace.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: windows-2022, machine: AMD64 }
          - { runner: macos-15, machine: arm64 }
          - { runner: ubuntu-24.04-arm, machine: aarch64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install --editable ".[upload]" pytest pyyaml
      # A short folder, for Windows' limit on the length of a path.
      - run: python -m pytest -q --no-skips --basetemp ../t tests/platforms
        env:
          EXPECTED_MACHINE: ${{ matrix.machine }}
      - id: failing
        continue-on-error: true
        uses: ./.github/actions/tfci
        with:
          args: exec -- python -c "open('ran', 'w'); raise SystemExit(4)"
      - name: The action ran its command, and failed with it
        shell: bash
        env:
          OUTCOME: ${{ steps.failing.outcome }}
        run: test -f ran && test "$OUTCOME" = failure

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: scripts/demo
      - uses: ./.github/actions/tfci
        with:
          args: run wheel
          profiles: py311,linux_x86
          working-directory: examples/mini_tensorflow
