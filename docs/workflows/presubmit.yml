# Tests what a pull request affects, for every combination in parallel.
# `tfci matrix` with the same axes runs them in turn on a laptop.
name: presubmit

on: pull_request

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
      - id: list
        uses: ./.github/actions/tfci
        with:
          args: matrix pycpp --axis py311,py312 --axis linux_x86 --list
          profiles: public_cache

  test:
    name: ${{ matrix.name }}
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      TFCI_HISTORY_DIR: ~/tfci-history
      TFCI_HISTORY_MAX_SIZE: 200M
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # With the pull request's base, which tfci would otherwise fetch.
      - uses: actions/cache@v6
        with:
          path: ~/tfci-history
          key: tfci-history-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tfci-history-${{ matrix.name }}-
      # The disk cache has the tests' logs unmasked, so it is kept apart from the artifact.
      - uses: actions/cache/restore@v6
        with:
          path: ${{ runner.temp }}/bazel-disk-cache
          key: bazel-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bazel-${{ matrix.name }}-
      - id: tfci
        uses: ./.github/actions/tfci
        continue-on-error: true
        with:
          args: run pycpp --affected --timeout 240m -- --keep_going "--disk_cache=${{ runner.temp }}/bazel-disk-cache"
          profiles: ${{ matrix.tfci }}
      # The job passes if every failure was already there, or is a flake.
      - if: steps.tfci.outcome == 'failure'
        uses: ./.github/actions/tfci
        with:
          args: triage --timeout 100m
          profiles: ${{ matrix.tfci }}
      # Bazel trims its disk cache only when its server is idle, and so never on a runner.
      - name: Keep the 2 GB of the disk cache that were used last
        if: always()
        run: |
          mkdir -p "$RUNNER_TEMP/bazel-disk-cache"
          find "$RUNNER_TEMP/bazel-disk-cache" -mindepth 2 -type f -printf '%T@ %s %p\n' | sort -rn |
            awk '(total += $2) > 2e9 { sub(/^[^ ]+ [^ ]+ /, ""); print }' | xargs -r -d '\n' rm --
      - if: always()
        uses: actions/cache/save@v6
        with:
          path: ${{ runner.temp }}/bazel-disk-cache
          key: bazel-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always() && steps.tfci.outputs.output-dir
        uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          path: ${{ steps.tfci.outputs.output-dir }}
