# Builds the wheels, the archive and the .deb. For a version tag, it attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # The packages need this distribution's C runtime or a later one.
    container: debian:12
    timeout-minutes: 120
    steps:
      - name: Install CUDA, and the older GCC that it needs
        run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates curl dpkg-dev file g++-12 git python3
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i cuda-keyring_1.1-1_all.deb
          apt-get update
          apt-get install -y --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0 cuda-cccl-13-0
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Install GCC 16 and CMake 4.4
        run: |
          micromamba create -y -p /opt/toolchain -c conda-forge --override-channels "gxx>=16" "cmake>=4.4"
          # With this sysroot, the compiler uses Debian's C runtime and libraries.
          printf '#!/bin/sh\nexec /opt/toolchain/bin/x86_64-conda-linux-gnu-c++ --sysroot=/ "$@"\n' >/usr/local/bin/c++
          chmod +x /usr/local/bin/c++
          ln -s /opt/toolchain/bin/cmake /opt/toolchain/bin/cpack /usr/local/bin
      - name: Build the packages
        run: |
          ./run wheel
          cpack --config build/CPackConfig.cmake -B build/packages
          cp build/packages/*.tar.gz build/packages/*.deb build/dist
      - uses: actions/upload-artifact@v7
        with:
          name: packages
          path: build/dist

  check:
    needs: build
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: packages
      - name: Use each package without a compiler
        run: |
          apt-get update
          apt-get install -y --no-install-recommends python3-venv
          python3 -m venv environment
          environment/bin/pip install rayknit-*.whl
          environment/bin/rayknit demo -o by-wheel
          environment/bin/python -c "import rayknit; rayknit.sfm('by-wheel/input/images', 'by-python')"
          tar -xf rayknit-*.tar.gz --one-top-level=archive --strip-components 1
          archive/bin/rayknit demo -o by-archive
          apt-get install -y --no-install-recommends ./rayknit_*.deb
          rayknit demo -o by-deb

  draft:
    needs: check
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: packages
      - run: gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" ./*
        env:
          GH_TOKEN: ${{ github.token }}
