# Tests with two Pythons, each in four shards, and merges the eight results into one verdict.
name: matrix

on:
  pull_request:

permissions:
  contents: read

env:
  TFCI: linux_x86
  AXES: --axis py311,py312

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
          args: matrix pycpp ${{ env.AXES }} --list --shards 4

  part:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/tfci
        with:
          args: run pycpp --shard ${{ matrix.shard }}
          profiles: ${{ matrix.tfci }}
      - uses: actions/upload-artifact@v7
        if: ${{ always() }}
        with:
          name: part-${{ matrix.name }}-attempt-${{ github.run_attempt }}
          path: build_output
          if-no-files-found: error

  # The check to require. It must always run, since GitHub counts a skipped job as a pass.
  test:
    needs: part
    if: ${{ always() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: part-*
          path: ${{ runner.temp }}/parts
      - uses: ./.github/actions/tfci
        with:
          args: merge "${{ runner.temp }}/parts" ${{ env.AXES }}
      - uses: actions/upload-artifact@v7
        if: ${{ always() }}
        with:
          name: merged
          path: build_output
          overwrite: true
      # A job may have failed although an artifact of it says that it passed.
      - env:
          RESULT: ${{ needs.part.result }}
        run: test "$RESULT" = success
