# Finds the commit that broke some targets. What people type reaches tfci only through the environment.
name: bisect

on:
  workflow_dispatch:
    inputs:
      good:
        description: A commit that works
        required: true
      bad:
        description: A commit that fails
        default: HEAD
      targets:
        description: Bazel targets
        required: true
      flaky:
        description: The test is flaky
        type: boolean

permissions:
  contents: read

jobs:
  bisect:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - id: tfci
        uses: ./.github/actions/tfci
        env:
          TF_BISECT_GOOD: ${{ inputs.good }}
          TF_BISECT_BAD: ${{ inputs.bad }}
          TF_ANY_TARGETS: ${{ inputs.targets }}
        with:
          args: bisect --timeout 340m ${{ inputs.flaky && '--flaky' || '' }}
          profiles: py311,linux_x86,public_cache,disk_cache
      - if: always() && steps.tfci.outputs.output-dir
        uses: actions/upload-artifact@v7
        with:
          name: bisection
          path: ${{ steps.tfci.outputs.output-dir }}
