PREFIX ?= /usr/local
# How long `make soak` lasts.
LENGTH ?= 30min
# A built fence for `make package`, which otherwise builds one.
BINARY =
# What `make dist` writes.
PARTS = x86_64 aarch64 source
# A toolchain that scripts/setup.sh has just installed is not on the caller's PATH yet.
WITH_CARGO = PATH="$$PATH:$$HOME/.cargo/bin"
CARGO = $(WITH_CARGO) cargo
# Selects what `make test` builds, so that nothing is compiled again.
IGNORED_TESTS = $(CARGO) test --workspace --locked --test lab -- --ignored

.PHONY: install uninstall package dist check test test-agents test-arm64 test-package test-peers test-k8s test-tools test-vm demo soak

install:
	scripts/setup.sh build
	$(CARGO) build --release --locked --package fence
	scripts/install.sh install target/release/fence "$(PREFIX)/bin/fence"

uninstall:
	scripts/install.sh remove "$(PREFIX)/bin/fence"

package:
	scripts/setup.sh build package
	[ -n "$(BINARY)" ] || $(CARGO) build --release --locked --package fence
	$(WITH_CARGO) packaging/build.sh "$(or $(BINARY),target/release/fence)" target/package

dist:
	scripts/setup.sh dist
	packaging/dist.sh $(PARTS)

# The quick look before a commit: lints, unit tests, and the main promises on the native backend without root.
check:
	scripts/setup.sh build test lint
	$(WITH_CARGO) scripts/lint.sh
	scripts/with-userns.sh env $(CARGO) test --workspace --locked --lib --bins --test docs --test 'http_*' --test 'policy*' --test model --test hello --test inspection --test misuse --test leases
	scripts/with-userns.sh env $(CARGO) test --workspace --locked --test lab -- \
		promises:: isolation:: released:: --skip ::native_root --skip ::docker_ --skip ::podman_

test:
	scripts/setup.sh build test
	scripts/test-agent.sh
	scripts/with-userns.sh env $(CARGO) test --workspace --locked --no-fail-fast

test-agents:
	scripts/setup.sh build test
	scripts/test-agent.sh aider
	scripts/with-userns.sh env CI=true $(IGNORED_TESTS) profiles::

# To keep CI to one release build, cargo installs a debug one.
test-package:
	scripts/setup.sh build test
	$(MAKE) dist PARTS=x86_64
	$(WITH_CARGO) scripts/test-install.sh target/installed
	$(MAKE) package BINARY=target/installed/bin/fence DPKG_DEB_COMPRESSOR_LEVEL=0
	tools=$$(scripts/toolchain.sh) && FENCE_UV=$$tools/bin/uv scripts/with-userns.sh env $(IGNORED_TESTS) package::

test-arm64:
	scripts/setup.sh dist arm64
	scripts/test-arm64.sh

# With CI set, a test that cannot run fails.
test-k8s:
	scripts/setup.sh build test k8s
	programs=$$(scripts/test-kubernetes.sh) && FENCE_KUBERNETES=$$programs CI=true $(IGNORED_TESTS) --test-threads 1 k8s::

test-tools:
	scripts/setup.sh build test tools
	programs=$$($(WITH_CARGO) scripts/test-tools.sh) && FENCE_TOOLS=$$programs scripts/with-userns.sh env $(IGNORED_TESTS) tool_table::

test-peers:
	scripts/setup.sh build test
	scripts/test-agent.sh
	programs=$$($(WITH_CARGO) scripts/test-peers.sh) && FENCE_PEERS=$$programs CI=true $(IGNORED_TESTS) nono sandlock

test-vm:
	scripts/setup.sh build vm
	$(WITH_CARGO) scripts/test-vm.sh

demo:
	scripts/setup.sh build demo
	$(CARGO) build --locked --package fence
	scripts/with-userns.sh env $(CARGO) run --quiet --locked --package fence-bench --example demo -- target/debug/fence

soak:
	scripts/setup.sh build demo
	$(CARGO) build --release --locked --package fence
	scripts/with-userns.sh env $(CARGO) run --quiet --locked --package fence-bench --example soak -- target/release/fence "$(LENGTH)"
