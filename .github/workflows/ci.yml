name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, resolution: lowest-direct }
          - { os: ubuntu-latest, resolution: highest }
          - { os: macos-latest, resolution: highest }
    env:
      UV_RESOLUTION: ${{ matrix.resolution }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Allow the network namespace of the multi-host tests, and fail without it
        if: runner.os == 'Linux'
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          echo PYTEST_ADDOPTS=--require-hosts >> "$GITHUB_ENV"
      - run: .ci/run
