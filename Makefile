# docs/testing.md describes these targets.

LINT_VERSION := v2.15.0
TOOLS        := $(CURDIR)/.tools
GOLANGCI     ?= $(TOOLS)/golangci-lint-$(LINT_VERSION)
VULN_VERSION := v1.10.0
GOVULNCHECK  ?= $(TOOLS)/govulncheck-$(VULN_VERSION)
FUZZTIME     ?= 10m

.PHONY: build demo test lint lab lab-down conformance faults bench fuzz vuln growth limits

# Without the tag, go-plugin's gRPC links HTML templates, and an idle bridge takes 3 MiB more.
build:
	CGO_ENABLED=0 go build -tags grpcnotrace -trimpath -o bin/crossmq ./cmd/crossmq

demo:
	go -C conformance run ./demo

test:
	go test $(TESTFLAGS) ./...
	go -C conformance test $(TESTFLAGS) ./...

lint: $(GOLANGCI)
	"$(GOLANGCI)" run --build-tags lab ./...
	cd conformance && "$(GOLANGCI)" run --build-tags lab,limits ./...
	go -C conformance test -tags lab -count=1 -run 'Test(Python|Console)Lint' .

$(TOOLS)/golangci-lint-$(LINT_VERSION):
	GOBIN="$(TOOLS)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv "$(TOOLS)/golangci-lint" "$@"

lab:
	go -C conformance run ./lab/cmd/lab up

lab-down:
	go -C conformance run ./lab/cmd/lab down

# The tests mostly wait for brokers, so more of them run at once than there are cores.
conformance: lab
	go -C conformance test -tags lab -count=1 -parallel 8 -timeout 15m -skip 'Test(Python|Console)Lint' $(TESTFLAGS) . ./faults/disk

faults:
	go -C conformance run ./faults $(FAULTSFLAGS)

bench: lab
	go -C conformance run ./bench $(BENCHFLAGS)

# go test fuzzes one target of one package at a time.
fuzz:
	@failed=; for file in $$(git grep -l '^func Fuzz' -- '*_test.go'); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' $$file); do \
			echo "$$file: $$target"; \
			go -C $$(dirname $$file) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s || failed="$$failed $$file:$$target"; \
		done; \
	done; [ -z "$$failed" ] || { echo "failed:$$failed"; exit 1; }

# VULNDB may name a mirror. A database that cannot be reached is no failure, and no pass: the last line says so.
vuln: $(GOVULNCHECK)
	@said=$$("$(GOVULNCHECK)" $(if $(VULNDB),-db "$(VULNDB)") ./... 2>&1); status=$$?; echo "$$said"; \
	case "$$status $$said" in \
	"1 "*"fetching vulnerabilities"* | "1 "*"creating client"*) echo "NOT CHECKED: the vulnerability database cannot be reached";; \
	*) exit $$status;; \
	esac

$(TOOLS)/govulncheck-$(VULN_VERSION):
	GOBIN="$(TOOLS)" go install golang.org/x/vuln/cmd/govulncheck@$(VULN_VERSION)
	mv "$(TOOLS)/govulncheck" "$@"

growth:
	go -C conformance run ./faults/growth $(GROWTHFLAGS)

# These need no broker, but 16 GiB of memory.
limits:
	go -C conformance test -tags lab,limits -count=1 -timeout 30m -run '^TestLarge' $(TESTFLAGS) .
