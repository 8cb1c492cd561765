.DEFAULT_GOAL := help
.PHONY: help demo install test-unit test test-full chaos bench bench-charts lint generate check-generated sandbox

# Go compiles Kubernetes' libraries anew for each set of build flags, which takes minutes. So there are only two sets:
# the race detector needs cgo, and everything else is built without cgo, as the installed binary is.
export CGO_ENABLED = 0
with_race = CGO_ENABLED=1 GORACE=atexit_sleep_ms=0
# With cgo, Kustomize's support for Go plugins would stop the linker from dropping unused code. Without cgo there are no plugins.
race = -race -tags=kustomize_disable_go_plugin_support

# A pinned tool's path. The tool is installed into the user's cache on first use.
which = go run ./hack/sandbox which

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' Makefile

demo: ## Install, upgrade, break, heal and uninstall an example network function, and roll it out to three sites; DEMO_KUBECONFIG=file uses your cluster, and DEMO_CONSOLE=1 keeps the console open
	@echo "The first run takes about 8 minutes on two cores, mostly to compile. Later runs, and make install, reuse that work."
	@hack/compile.sh ./cmd/kdumgr ./hack/sandbox
	@go run ./hack/sandbox demo $(if $(filter-out 0,$(DEMO_CONSOLE)),--console) --kubeconfig "$$(printf %s "$$DEMO_KUBECONFIG" | sed "s|^~/|$$HOME/|")"

install: ## Install kdumgr and kdumgr-helm, each as one static binary
	@hack/compile.sh ./cmd/kdumgr ./cmd/kdumgr-helm
	go install ./cmd/kdumgr ./cmd/kdumgr-helm

# SEED chooses the samples of the exhaustive tests, and the operations and faults of the chaos test.
SEED = 1
export KDUMGR_TEST_SEED = $(SEED)

# These packages need the processors to themselves, so they run one after the other.
e2e_alone = ./test/e2e/timing ./test/e2e/chaos
e2e_together = $(filter-out $(e2e_alone),$(patsubst %/main_test.go,%,$(wildcard ./test/e2e/*/main_test.go)))

# The tests build and start programs, which Go's test cache cannot know of, so -count=1 turns the cache off.
# Only test-full runs the tests whose names begin with TestSlow.
race_test = go test $(race) -count=1 -timeout=60m $(if $(KDUMGR_TEST_FULL),,-skip '^TestSlow') $(TESTFLAGS)
in_sandbox = go run $(race) ./hack/sandbox run --

test-unit: ## Run the tests that need only Go
	go test -short $(TESTFLAGS) $$(go list ./... | grep -vE '/test/(e2e|sandbox)')

test: ## Run all tests with the race detector, and a sample of the exhaustive ones; KDUMGR_TEST_CHARTS=dir adds public charts
	$(with_race) $(race_test) $$(go list ./... | grep -v /test/e2e/)
	$(with_race) $(in_sandbox) $(race_test) -p 2 $(e2e_together)
	$(with_race) $(in_sandbox) $(race_test) -p 1 $(e2e_alone)

test-full: ## Run make test with every crash point, public chart and property check, and then make chaos
	KDUMGR_TEST_FULL=1 $(MAKE) test
	KDUMGR_TEST_SERVER_SIDE=1 $(with_race) $(in_sandbox) $(race_test) ./test/e2e/exact
	$(MAKE) chaos

OPERATIONS = 1000
FAULTS = 100
chaos: ## Run OPERATIONS under FAULTS on three replicas, from a SEED, and check the outcome
	go test -count=1 -timeout=0 -v -run '^TestChaos$$' ./test/e2e/chaos -chaos.operations=$(OPERATIONS) -chaos.faults=$(FAULTS)

bench: ## Measure kdumgr against Helm, on Linux; needs KDUMGR_TEST_CHARTS. BENCHFLAGS=--help has the choices
	go run ./hack/bench $(BENCHFLAGS)

bench-charts: ## Measure large indexes and charts; needs KDUMGR_TEST_CHARTS
	go test -p 1 -run '^$$' -bench . -timeout=0 ./internal/catalog ./test/e2e/charts

# golangci-lint's cache gives a checkout the findings of any other with the same code, under the other's paths. No exclusion
# matches those paths once the other checkout is gone, so generated code fails. Hence one cache for each checkout's path.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.cache/golangci-lint$(CURDIR)
lint: ## Check the protos, also against their releases, and the Go code
	buf=$$($(which) buf) && "$$buf" lint && "$$buf" format --diff --exit-code && \
		for image in compat/*/protos.binpb; do "$$buf" build -o - | "$$buf" breaking - --against "$$image" || exit; done
	go vet ./...
	lint=$$($(which) golangci-lint) && "$$lint" run

generate: ## Generate the protos' Go code, the API reference and the OpenAPI document
	buf=$$($(which) buf) && find proto internal/proto -name '*.pb.go' -delete && "$$buf" generate

check-generated: ## Fail if the generated code or go.mod is out of date
	buf=$$($(which) buf) && fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && "$$buf" generate --output "$$fresh" && \
		diff -ru -x '*.proto' -x doc.go -x openapi.go proto "$$fresh/proto" && diff -ru -x '*.proto' internal/proto "$$fresh/internal/proto" && \
		diff -u docs/reference.md "$$fresh/docs/reference.md"
	go mod tidy -diff

sandbox: ## Run a control plane and MongoDB until Ctrl-C
	@hack/compile.sh ./hack/sandbox
	@go run ./hack/sandbox up
