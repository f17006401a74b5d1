# Builds and stages a wheel for each Python, then publishes them together.
# `release` is a profile of your own that extends nightly_upload with your bucket and index.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: nightly

jobs:
  wheel:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        python: [py311, py312]
    steps:
      - uses: actions/checkout@v4
      - uses: google-github-actions/auth@v2
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
      - uses: ./.github/actions/tfci
        with:
          args: run wheel
          profiles: ${{ matrix.python }},linux_x86,release

  upload:
    needs: wheel
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v4
      - uses: google-github-actions/auth@v2
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
      - uses: ./.github/actions/tfci
        env:
          TWINE_USERNAME: __token__
          TWINE_PASSWORD: ${{ secrets.PYPI_TOKEN }}
        with:
          args: run upload
          profiles: release
