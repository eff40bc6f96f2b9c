name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  unix:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        if: runner.os == 'macOS'
        with:
          init-shell: none
      - uses: pypa/cibuildwheel@v4.4.0
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  # These are built as .ci/wine builds the one that it tests, and then tested on Windows itself.
  windows:
    runs-on: ubuntu-24.04
    strategy: &pythons
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: |
          sudo apt-get update
          sudo apt-get install --yes clang-19 lld-19 llvm-19 gcc-mingw-w64-x86-64-win32
          python -m pip install --upgrade pip
          python -m pip install --group build --group release
          .ci/windows-wheel
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-windows-${{ matrix.python }}
          path: build/windows/dist/*.whl

  windows-tests:
    needs: windows
    if: ${{ !cancelled() }}
    runs-on: windows-2025
    strategy: *pythons
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v8
        with:
          name: wheels-windows-${{ matrix.python }}
          path: dist
      - shell: bash
        run: |
          python -m pip install "$(echo dist/*.whl)[test]"
          python examples/quickstart.py
          pytest

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz
