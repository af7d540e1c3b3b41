# With the same flags for every go command, they share their compiled packages.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

GO_BUILD = CGO_ENABLED=0 go build
E2E      = go test -count=1 -timeout 80m ./shim/e2e
GUEST    = OOMSHIM_BIN=/oomshim/bin testdata/guest/run
BENCH    = -test.v -test.run '^$$' -test.benchtime 1x -test.bench
STRESS   = -test.v -test.run '^Test(Stress|ReasonAndOrigin|KilledNonLeaking|HostOOM|ForkStorm)'
# The commit that the upgrade tests start from, as in shim/e2e/upgrade_test.go.
RELEASED = a7d10c1

PREFIX  ?= /usr/local
# A version sorts after the last tag or, with no tag, before any release.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null | sed 's/-\([0-9]*-g\)/+\1/' | grep . || \
             TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h 2>/dev/null || echo v0.0.0)
STAMP    = -X github.com/oomshim/oomshim/shim/cli.version=$(VERSION) -X main.version=$(VERSION)
PROGRAMS = . ./shim/mesos/oomshim-mesos-executor
OUT      = bin
ARCHES  ?= amd64 arm64
LINTER  ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
NFPM    ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.49.1

.PHONY: build share install uninstall dist demo test test-unit test-e2e test-load test-guest guest-binaries arm64-binaries lint clean
.PHONY: stress stress-guest bench bench-guest bench-grace bench-grace-guest bench-sizing

build:
	$(GO_BUILD) -ldflags '$(STAMP)' -o $(OUT)/ $(PROGRAMS)

# The manual pages and the completions.
share:
	rm -rf $(OUT)/share
	CGO_ENABLED=0 go run -ldflags '$(STAMP)' ./shim/cli/gendoc $(OUT)/share

install: build share
	install -D -m 755 -t '$(DESTDIR)$(PREFIX)/bin' $(OUT)/oomshim $(OUT)/oomshim-mesos-executor
	for file in $$(cd $(OUT) && find share -type f); do \
	  install -D -m 644 $(OUT)/$$file '$(DESTDIR)$(PREFIX)'/$$file || exit; \
	done

uninstall: share
	for file in bin/oomshim bin/oomshim-mesos-executor $$(cd $(OUT) && find share -type f); do rm -f '$(DESTDIR)$(PREFIX)'/$$file; done

dist: $(ARCHES:%=dist-%)

# A tarball is laid out like a prefix; the .deb is made from the same tree.
dist-%: NAME = oomshim_$(VERSION:v%=%)_linux_$*
dist-%: TREE = $(OUT)/stage/$(NAME)
dist-%: share
	rm -rf $(TREE) && mkdir -p dist $(TREE)/share/doc/oomshim
	GOOS=linux GOARCH=$* $(GO_BUILD) -ldflags '-s -w $(STAMP)' -o $(TREE)/bin/ $(PROGRAMS)
	cp -R $(OUT)/share $(TREE)
	cp -R $(wildcard README.md CHANGELOG.md docs) $(TREE)/share/doc/oomshim
	gzip -9n $(TREE)/share/man/man*/*
	chmod -R u=rwX,go=rX $(TREE)
	tar -C $(OUT)/stage --sort=name --owner=0 --group=0 --numeric-owner -czf dist/$(NAME).tar.gz $(NAME)
	TREE=$(TREE) ARCH=$* VERSION=$(VERSION) $(NFPM) package -f .nfpm.yaml -p deb -t dist/$(NAME).deb

demo: build
	$(GO_BUILD) -o bin/payload ./testdata/payloads/payload
	@testdata/demo

# RUN selects tests by a regular expression, here and in the guests.
RUN ?= .
# The tests that repeat a task many times: the short form of make stress, and the cleanup rate.
LOAD_TESTS = ^Test(Stress|CleanupCompletesWhile)

test:
	$(MAKE) test-unit
	$(MAKE) test-e2e SKIP='$(LOAD_TESTS)'

test-load:
	$(MAKE) test-e2e RUN='$(LOAD_TESTS)'

# The race detector needs a C compiler. It also allocates, so the packages that count
# heap allocations run a second time without it.
test-unit:
	GORACE=atexit_sleep_ms=0 go test $(if $(filter 1,$(shell go env CGO_ENABLED)),-race) -count=1 -run '$(RUN)' $$(go list ./... | grep -v /shim/e2e$$)
	go test -count=1 -run '$(RUN)' $$(grep -rlx --include='*_test.go' '//go:build !race' . | xargs dirname | sort -u)

test-e2e:
	@mkdir -p bin && : >bin/skipped
	OOMSHIM_SKIPPED=$(CURDIR)/bin/skipped $(E2E) -parallel 6 -run '$(RUN)' -skip '$(SKIP)'
	@cat bin/skipped

guest-binaries: build
	testdata/payloads/build bin
	testdata/build-revision $(RELEASED) bin/oomshim-$(RELEASED)
	CGO_ENABLED=0 go test -c -tags guest -o bin/e2e.test ./shim/e2e

# GUESTS selects the guests. Each uses one CPU, so make -j runs several at once.
GUESTS ?= v2 systemd containers v1 systemd-v1 arm64
test-guest: $(GUESTS:%=test-guest-%)

# The name of a test selects its guest.
test-guest-systemd:    SUITE = Systemd
test-guest-systemd-v1: SUITE = V1Systemd
test-guest-containers: SUITE = (Docker|Pod)
test-guest-systemd test-guest-systemd-v1 test-guest-containers: test-guest-%: guest-binaries
	$(GUEST) $* e2e.test -test.v -test.run '^Test$(SUITE).*$(RUN)'

# On one emulated CPU, parallel tests would only make each other miss their timeouts.
test-guest-v1 test-guest-v2: test-guest-%: guest-binaries
	$(GUEST) $* e2e.test -test.v -test.parallel 1 -test.run '$(RUN)' -test.skip '^Test(Systemd|V1Systemd|Docker|Pod)'

# The signal handler is assembly, so each architecture runs its tests, and the main job.
# BusyBox's setpriv cannot change the user, which the other enforcements' subtests need.
ARM64_TESTS = ^Test(LeakShutsDown|LeakThatIgnores|ExitCodesPass|OtherSignals|GroupSignal|TermSignal|RealTimeSignal)
test-guest-arm64: arm64-binaries
	$(GUEST) arm64 sh -ec 'signals.test -test.v -test.run "$(RUN)"; e2e.test -test.v -test.run "$(ARM64_TESTS).*$(RUN)/^cgroup"'

arm64-binaries: export GOARCH = arm64
arm64-binaries:
	$(GO_BUILD) -o bin/arm64/ . ./testdata/payloads/payload
	CGO_ENABLED=0 go test -c -o bin/arm64/ ./signals ./shim/e2e

# Some test files are built only for the guest, and some only for the host.
lint:
	GOARCH=arm64 go vet ./...
	for tags in host guest; do \
	  go vet -tags $$tags ./... ./testdata/payloads/p*/ && \
	  $(LINTER) run --build-tags $$tags ./... ./testdata/payloads/p*/ || exit; \
	done

stress:
	OOMSHIM_FULL=1 $(E2E) $(STRESS)

stress-guest: guest-binaries
	GUEST_CPUS=2 OOMSHIM_FULL=1 $(GUEST) v2 e2e.test $(STRESS)

# ROWS selects the benchmarks, as in ROWS=Baseline. They compare this build with the
# git revision BASELINE, by default the released one.
bench:
	command -v cgcreate || { apt-get update && apt-get install -y --no-install-recommends cgroup-tools; }
	$(E2E) $(BENCH) '^BenchmarkCost$(ROWS)'
	$(if $(ROWS),,$(MAKE) bench-guest)

bench-guest: guest-binaries
	$(GUEST) systemd sh -ec 'systemd-run --quiet --scope -p Delegate=yes "$$@"; as-login root "$$@"; as-login tester "$$@"' \
	  sh e2e.test $(BENCH) '^BenchmarkGuest'

bench-grace:
	$(E2E) $(BENCH) '^BenchmarkGrace'

bench-sizing:
	$(E2E) $(BENCH) '^BenchmarkSizing'

bench-grace-guest: guest-binaries
	GUEST_CPUS=2 GUEST_MEMORY=4G $(GUEST) v2 e2e.test $(BENCH) '^BenchmarkGrace/(256_MiB|GiB)'

clean:
	rm -rf bin dist
