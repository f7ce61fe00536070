# docs/testing.md describes these targets.

LINT_VERSION := v2.15.0
TOOLS        := $(CURDIR)/.tools
GOLANGCI     ?= $(TOOLS)/golangci-lint-$(LINT_VERSION)

.PHONY: build demo test lint lab lab-down conformance bench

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
	cd conformance && "$(GOLANGCI)" run --build-tags lab ./...
	go -C conformance test -tags lab -count=1 -run TestPythonLint .

$(TOOLS)/golangci-lint-$(LINT_VERSION):
	GOBIN="$(TOOLS)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv "$(TOOLS)/golangci-lint" "$@"

lab:
	go -C conformance run ./lab/cmd/lab up

lab-down:
	go -C conformance run ./lab/cmd/lab down

# The tests mostly wait for brokers, so more of them run at once than there are cores.
conformance: lab
	go -C conformance test -tags lab -count=1 -parallel 8 -timeout 15m -skip TestPythonLint $(TESTFLAGS) .

bench: lab
	go -C conformance run ./bench $(BENCHFLAGS)
