// Package e2e tests real kdumgr processes through gRPC, against a real control plane, a real MongoDB
// and the Helm CLIs. It has only tests.
package e2e
