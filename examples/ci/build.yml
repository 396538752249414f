# A GitHub Actions job that fails if the build asks for a host that .fence/allow does not list.
# Copy it to .github/workflows, and put the wheel that fence's `make dist` writes in vendor/.
name: Build

on: [push, pull_request]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx install vendor/fence_sandbox-*_x86_64.whl
      # Ubuntu gives user namespaces only to a program with an AppArmor profile.
      - run: fence doctor --fix
      - run: fence run --trust --fail-on-deny --exec -- make
