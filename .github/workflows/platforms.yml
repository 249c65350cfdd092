# Checked with actionlint, but not yet run: see docs/platforms.md.
name: platforms
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    env:
      HF_HUB_DISABLE_TELEMETRY: "1"
      PYTHON: ${{ startsWith(matrix.os, 'windows') && '.venv/Scripts/python.exe' || '.venv/bin/python' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install into a virtual environment, as users have it
        run: |
          python -m venv .venv
          "$PYTHON" -m pip install --constraint constraints.txt --editable '.[dev]'
      - name: Run the tests that depend on the platform
        run: |
          "$PYTHON" -m pytest --numprocesses 2 @tests/platforms/checked.txt
