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
          - { os: ubuntu-latest, python: "3.11", resolution: lowest-direct }
          - { os: ubuntu-latest, python: "3.11", resolution: highest }
          - { os: ubuntu-latest, python: "3.12", resolution: highest } # It gets a newer JAX than 3.11 does.
          - { os: ubuntu-latest, python: "3.14", resolution: highest }
          - { os: macos-latest, python: "3.12", resolution: highest }
    env:
      UV_RESOLUTION: ${{ matrix.resolution }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Allow the network namespace of the multi-host tests, and fail without it
        if: runner.os == 'Linux'
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          echo PYTEST_ADDOPTS=--require-hosts >> "$GITHUB_ENV"
      - run: .ci/run
