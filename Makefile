.DEFAULT_GOAL := help
.PHONY: help demo install test chaos bench bench-charts lint generate check-generated sandbox

# A pinned tool's path. It is installed into the user's cache on first use.
which = go run ./cmd/sandbox which

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' Makefile

demo: ## Take a network function through its life; DEMO_KUBECONFIG=file uses your cluster
	@go run ./cmd/sandbox demo --kubeconfig "$$(printf %s "$$DEMO_KUBECONFIG" | sed "s|^~/|$$HOME/|")"

install: ## Install kdumgr as one static binary
	CGO_ENABLED=0 go install ./cmd/kdumgr

# The tests build and start programs, which Go's test cache cannot know of. Some of e2e's need the
# processors to themselves, so no other package runs beside it.
test: ## Run all tests with the race detector; KDUMGR_TEST_CHARTS=dir adds those of public charts
	go test -race -count=1 -timeout=60m $(TESTFLAGS) $$(go list ./... | grep -v '/e2e$$')
	go test -race -count=1 -timeout=60m $(TESTFLAGS) ./internal/e2e

OPERATIONS = 1000
FAULTS = 100
SEED = 1
chaos: ## Run OPERATIONS under FAULTS on three replicas, from a SEED, and check the outcome
	go test -count=1 -timeout=0 -v -run '^TestChaos$$' ./internal/e2e \
		-chaos.operations=$(OPERATIONS) -chaos.faults=$(FAULTS) -chaos.seed=$(SEED)

bench: ## Measure kdumgr against Helm, on Linux; needs KDUMGR_TEST_CHARTS. BENCHFLAGS=--help has the choices
	go run ./cmd/bench $(BENCHFLAGS)

bench-charts: ## Measure large indexes and charts; needs KDUMGR_TEST_CHARTS
	go test -p 1 -run '^$$' -bench . -timeout=0 ./internal/catalog ./internal/e2e

lint: ## Check the protos, also against their releases, and the Go code
	buf=$$($(which) buf) && "$$buf" lint && "$$buf" format --diff --exit-code && \
		for image in compat/*/protos.binpb; do "$$buf" build -o - | "$$buf" breaking - --against "$$image" || exit; done
	go vet ./...
	lint=$$($(which) golangci-lint) && "$$lint" run

generate: ## Generate the protos' Go code and the API reference
	buf=$$($(which) buf) && find proto internal/proto -name '*.pb.go' -delete && "$$buf" generate

check-generated: ## Fail if the generated code or go.mod is out of date
	buf=$$($(which) buf) && fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && "$$buf" generate --output "$$fresh" && \
		diff -ru -x '*.proto' -x doc.go proto "$$fresh/proto" && diff -ru -x '*.proto' internal/proto "$$fresh/internal/proto" && \
		diff -u docs/reference.md "$$fresh/docs/reference.md"
	go mod tidy -diff

sandbox: ## Run a control plane and MongoDB until Ctrl-C
	@go run ./cmd/sandbox up
