name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  xtask:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    # xtask installs its tools by their Debian 12 names, and the tests load eBPF programs.
    container:
      image: rust:1.95-bookworm
      options: --privileged --pid=host --cgroupns=host --volume /tmp
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        command: [test, ebpf --check, vm --quick, dist, e2e, field --short]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # e2e runs `cargo install --git` on the checkout.
          fetch-depth: 0
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/reaper-xtask
            /usr/local/cargo/registry
          key: ${{ matrix.command }}-${{ hashFiles('Cargo.lock', 'xtask/src/**') }}
          restore-keys: ${{ matrix.command }}-
      - run: cargo xtask ${{ matrix.command }}
        env:
          CI_HAS_NO_CGROUP_V1: "true"
      - if: matrix.command == 'dist'
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist/
