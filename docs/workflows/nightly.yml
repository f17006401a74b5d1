# Fixes the night's date, builds and stages a wheel for each Python, and then publishes them together.
# It needs release.toml as .tfci/release.toml, and `gha-creds-*.json` in .gitignore.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: nightly

env:
  RELEASE_BUCKET: ${{ vars.RELEASE_BUCKET }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
      date: ${{ steps.list.outputs.date }}
    steps:
      - uses: actions/checkout@v7
      - id: list
        uses: ./.github/actions/tfci
        with:
          args: matrix wheel --axis py311,py312,py313 --list
          profiles: linux_x86,release

  wheel:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
      - uses: ./.github/actions/tfci
        with:
          args: run wheel --set version.date=${{ matrix.date }}
          profiles: ${{ matrix.tfci }}

  upload:
    needs: [plan, wheel]
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v7
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
      - uses: ./.github/actions/tfci
        env:
          TWINE_USERNAME: __token__
          TWINE_PASSWORD: ${{ secrets.PYPI_TOKEN }}
        with:
          args: run upload --set version.date=${{ needs.plan.outputs.date }}
          profiles: release
