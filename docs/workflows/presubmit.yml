# Tests every combination in parallel. `tfci matrix` with the same axes runs them in turn on a laptop.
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
      - uses: actions/checkout@v4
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
    steps:
      - uses: actions/checkout@v4
      - id: tfci
        uses: ./.github/actions/tfci
        with:
          args: run pycpp --timeout 340m
          profiles: ${{ matrix.tfci }}
      - if: always() && steps.tfci.outputs.output-dir
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ${{ steps.tfci.outputs.output-dir }}
