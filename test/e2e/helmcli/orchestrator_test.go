package helmcli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// The scripts in this file have the command lines that the orchestrators run, in their order.

// OSM's list has no --max. The tests' shared cluster can have more than the 256 releases that Helm lists by default.
func TestCommandsOfOSM(t *testing.T) {
	f := NewFixture(t)
	web, _, _ := newRepository(f)
	newPair(f, "REPO="+web.URL, "LABELS=commonLabels: {managed-by: osm.etsi.org, osm.etsi.org/kdu-id: nf}",
		`NODES=patches: [{target: {kind: Deployment}, patch: '[{"op": "add", "path": "/spec/template/spec/nodeSelector", "value": {"site": "a"}}]'}]`,
	).createNamespaces().compare(`
		helm repo list --output yaml
		helm repo add stable $REPO
		helm repo list --output yaml
		helm repo update stable
		printf 'big: 12345678901\nhook: ok\nnested: {given: 1}\n' > params.yaml
		helm install nf --atomic --output yaml -f params.yaml --timeout 1800s --namespace $NS --post-renderer ./post-renderer --post-renderer-args "$LABELS" stable/nf --version 1.0.0
		helm list --all-namespaces --max 0 --output yaml | grep -B3 -A3 "namespace: $NS"
		helm status nf --namespace=$NS --output yaml
		helm get manifest nf --namespace=$NS
		helm get values nf --namespace=$NS --output yaml
		helm show values nf --repo $REPO --version 1.0.0
		helm show all nf --repo $REPO
		helm show readme nf --repo $REPO
		helm upgrade nf stable/nf --namespace $NS --atomic --output yaml --set replicaCount=2 --timeout 300.0s --post-renderer ./post-renderer --post-renderer-args "$LABELS" --reuse-values
		helm upgrade nf stable/nf --namespace $NS --output yaml --post-renderer ./post-renderer --post-renderer-args "$LABELS" --reset-then-reuse-values
		kubectl annotate -n $NS service nf added=by-others
		helm upgrade nf stable/nf --namespace $NS --force --output yaml --post-renderer ./post-renderer --post-renderer-args "$LABELS" --post-renderer-args "$NODES" --reset-values
		helm rollback nf 0 --namespace=$NS --wait
		helm uninstall nf --namespace=$NS
		helm status nf --namespace=$NS --output yaml !! release: not found
		helm get values nf --namespace=$NS --output yaml !! release: not found
		helm uninstall nf --namespace=$NS !! uninstall: Release not loaded: nf: release: not found
		helm repo remove stable
		helm repo list !! no repositories to show`)
}

func TestCommandsOfTacker(t *testing.T) {
	f := NewFixture(t)
	p := newPair(f, "KUBECONFIG=", tackerFlags(f, adminToken(f)))
	p.compare(`
		helm status vnf1 --namespace $NS $AUTH !! release: not found
		helm install vnf1 $HOME/nf --namespace $NS --create-namespace --set replicaCount=2,big=10000000 --timeout 120s $AUTH
		helm status vnf1 --namespace $NS $AUTH
		helm get manifest vnf1 --namespace $NS $AUTH
		helm upgrade vnf1 $HOME/nf --namespace $NS --reuse-values --set replicaCount=3 --timeout 120s $AUTH
		helm upgrade vnf1 $HOME/nf --namespace $NS --reuse-values --set port=70000 --timeout 120s $AUTH !! UPGRADE FAILED:
		helm rollback vnf1 2 --namespace $NS $AUTH
		helm rollback vnf1 4 --namespace $NS $AUTH
		helm get values vnf1 --namespace $NS --all --output json $AUTH
		helm uninstall vnf1 --namespace $NS --timeout 120s $AUTH
		helm install vnf2 $HOME/nf --namespace $NS --create-namespace --set replicaCount=-1 --timeout 120s $AUTH !! INSTALLATION FAILED:
		helm status vnf2 --namespace $NS $AUTH
		helm upgrade vnf2 $HOME/nf --namespace $NS --reuse-values --set replicaCount=1 --timeout 120s $AUTH`)
}

func TestCommandsOfONAP(t *testing.T) {
	f := NewFixture(t)
	web, directory, _ := newRepository(f)
	web.RequireAuth(BasicAuth)
	newPair(f, "REPO="+web.URL, "STORE="+directory, "USER="+Username, "PASSWORD="+Password).createNamespaces().compare(`
		helm repo add local $REPO !! looks like "` + web.URL + `" is not a valid chart repository or cannot be reached
		helm repo add local $REPO --username $USER --password "$PASSWORD"
		helm repo list | grep local
		helm repo update
		helm search repo | grep nf
		echo 'replicaCount: 2' > override.yaml
		helm install nf local/nf --version 1.0.0 --namespace $NS --values override.yaml --set a=1 --set b=2
		helm install nf local/nf --version 1.0.0 --namespace $NS !! INSTALLATION FAILED: cannot re-use a name that is still in use
		helm install other $HOME/nf --version 9.9.9 --namespace $NS
		helm install packed $STORE/nf-1.1.0.tgz --version 1.0.0 --namespace $NS
		helm delete nf --namespace $NS
		helm delete nf --namespace $NS !! uninstall: Release not loaded: nf: release: not found`)
}

func TestHelmAndKdumgrHelmTakeTurns(t *testing.T) {
	f := NewFixture(t)
	web, _, _ := newRepository(f)
	// On one side every command is Helm's. On the other, each program goes on from the other's files and revisions.
	p := newPair(f, "REPO="+web.URL).createNamespaces()
	p.compare(`
		helm repo add ours $REPO
		real-helm repo add theirs $REPO
		real-helm search repo --versions
		helm search repo --versions
		real-helm install nf ours/nf --version 1.0.0 -n $NS --set big=10000000`)
	generation := p.ours.Get("Deployment.apps", "nf").GetGeneration()
	p.compare(`helm upgrade nf theirs/nf --version 1.0.0 -n $NS --reuse-values`)
	require.Equal(t, "1e+07", p.ours.ConfigMap("nf")["rate"])
	p.compare(`
		real-helm upgrade nf ours/nf --version 1.0.0 -n $NS --reuse-values --set a=1
		helm rollback nf -n $NS
		real-helm rollback nf 1 -n $NS
		helm history nf -n $NS`)
	require.Equal(t, generation, p.ours.Get("Deployment.apps", "nf").GetGeneration(), "no pod has restarted")
	p.compare(`
		helm upgrade nf ours/nf -n $NS
		real-helm uninstall nf -n $NS`)
}

// adminToken returns a new token of a service account that may do everything.
func adminToken(f *Fixture) string {
	f.Helper()
	return kdumgrShell(f).run(`set -e
		kubectl get namespace $NS >/dev/null 2>&1 || {
			kubectl create namespace $NS; kubectl create serviceaccount -n $NS admin
			kubectl create clusterrolebinding $NS --clusterrole=cluster-admin --serviceaccount=$NS:admin
		} >/dev/null
		kubectl create token -n $NS admin`)
}

// tackerFlags returns the variable $AUTH, with the flags that Tacker puts on each command.
func tackerFlags(f *Fixture, token string) string {
	cluster := Env.Cluster.NewKubeconfig().Clusters[sandbox.Entry]
	return fmt.Sprintf("AUTH=--kube-apiserver %s --kube-ca-file %s --kube-token %s",
		cluster.Server, f.WriteFile("ca.pem", cluster.CertificateAuthorityData), strings.TrimSpace(token))
}
