# Checks every op on the CPU and the GPU of a Mac. GitHub's runners have a virtual GPU, which has no matrix atoms.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  selftest:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-26]
        target: [cpu, metal]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install ".[metal]"
      - run: python -m tilemlir selftest --target ${{ matrix.target }}
        # Away from the checkout, so that the installed package is what runs.
        working-directory: ${{ runner.temp }}
