package helmcli

import (
	"testing"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/harness/registry"
)

func TestTemplateAndShow(t *testing.T) {
	f := NewFixture(t)
	newPair(f, "CRD="+CRD(f.APIGroup())).compare(`
		mkdir nf/crds && echo "$CRD" > nf/crds/widget.yaml
		echo 'version: "{{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "a/v1" }} {{ .Release.IsUpgrade }}"' > facts
		helm template ./nf --set hook=ok,tests.first=ok
		helm template nf ./nf -n core --include-crds --skip-tests --set hook=ok,tests.first=ok
		helm template nf ./nf --no-hooks --set hook=ok -s templates/workload.yaml
		helm template nf ./nf -s templates/absent.yaml !! could not find template templates/absent.yaml in chart
		helm template nf ./nf --set hook=ok --post-renderer ./post-renderer --post-renderer-args 'namePrefix: a-'
		helm template nf ./nf --set hook=ok --output-dir out --release-name && find out -type f | sort | xargs cat
		helm template nf ./nf --validate -n $NS
		cp facts nf/templates/facts.yaml && helm template ./nf --kube-version 1.30.2 -a a/v1 --is-upgrade -s templates/facts.yaml
		helm show all ./nf
		helm inspect chart nf
		helm show values nf --jsonpath '{.nested.kept}'
		helm show crds nf`)
}

func TestRepositories(t *testing.T) {
	f := NewFixture(t)
	web, directory, keyring := newRepository(f)
	other := f.NewWebServer(nil)
	other.Publish("amf", "1.0.0")
	p := newPair(f, "REPO="+web.URL, "OTHER="+other.URL, "STORE="+directory, "KEYS="+keyring)
	p.compare(`
		helm repo update !! no repositories found. You must add one before updating
		helm search repo !! no repositories configured
		helm repo rm vendor !! no repositories configured
		helm repo add a/b $REPO !! repository name (a/b) contains '/'
		helm repo add vendor $OTHER
		helm repo add vendor $OTHER
		helm repo add vendor $REPO !! repository name (vendor) already exists, please specify a different name
		helm repo add vendor $REPO --force-update
		echo secret | helm repo add other $OTHER --username me --password-stdin --pass-credentials
		cat .config/helm/repositories.yaml .cache/helm/repository/*-charts.txt
		helm repo ls
		helm repo list -o json
		helm repo up absent !! no repositories found matching 'absent'
		helm search repo
		helm search repo UPF -l --devel -o yaml
		helm search repo -r '\vvendor/nf\v' --version '<1.1' -o json
		helm search repo absent
		helm repo add damaged $REPO && echo '{' > .cache/helm/repository/damaged-index.yaml && helm search repo nf && helm repo rm damaged
		helm search repo absent --fail-on-no-result !! no results found
		helm show chart vendor/nf --devel
		helm show chart vendor/nf --version 3 !! chart "nf" matching 3 not found in vendor index
		helm template absent --repo $REPO !! chart "absent" not found in
		helm pull nf --version 3 --repo $REPO !! chart "nf" version "3" not found in
		helm install nf upf -n $NS --repo $REPO/absent !! INSTALLATION FAILED: looks like
		helm show chart absent/nf !! repo absent not found
		helm show chart amf !! non-absolute URLs should be in form of repo_name/path_to_chart, got: amf
		helm pull vendor/nf --version '~1.0' --prov && cksum nf-*
		mkdir got && helm fetch $REPO/nf-1.1.0.tgz -d got && cksum got/*
		helm pull nf --repo $REPO --untar --untardir unpacked && find unpacked -type f | sort | xargs cksum
		helm template vendor/nf --verify --keyring $KEYS -s templates/workload.yaml
		helm show readme $STORE/nf-1.0.0.tgz --verify --keyring $KEYS
		helm template ./nf --verify --keyring $KEYS !! unpacked charts cannot be verified`)
	// A version that is published later counts only after an update.
	other.Publish("amf", "2.0.0")
	p.compare(`
		helm template other/amf
		helm repo update other
		helm template other/amf`)
	other.GoDown()
	p.compare(`
		helm repo update other | grep -v '^	'
		helm repo update other --fail-on-repo-update-fail >/dev/null !! Failed to update the following repositories
		helm repo remove other vendor && ls .cache/helm/repository | grep -e other -e vendor; true`)
}

func TestRegistries(t *testing.T) {
	f := NewFixture(t)
	r := registry.New(f)
	r.Publish("amf", "1.0.0")
	r.Publish("amf", "1.1.0")
	newPair(f, "HOST="+r.Host, "CA="+f.WriteFile("ca", []byte(r.Identity.Cert)), "USER="+Username, "PASSWORD="+Password).
		createNamespaces().compare(`
		helm registry login $HOST --ca-file $CA --username=$USER --password=wrong !! authenticating to
		helm registry login $HOST --ca-file $CA --username=$USER --password="$PASSWORD"
		tr -d ' \t\n' < .config/helm/registry/config.json
		helm install nf oci://$HOST/5g/amf --version 1.0.0 --ca-file $CA -n $NS
		helm pull oci://$HOST/5g/amf --ca-file $CA && cksum amf-*
		helm registry logout $HOST
		tr -d ' \t\n' < .config/helm/registry/config.json
		helm template oci://$HOST/5g/amf --ca-file $CA --username $USER --password "$PASSWORD"`)
}

func TestDependencies(t *testing.T) {
	f := NewFixture(t)
	added, unmanaged := f.NewWebServer(nil), f.NewWebServer(nil)
	added.Publish("amf", "1.0.0", "1.1.0")
	unmanaged.Publish("smf", "1.0.0")
	p := newPair(f, "ADDED="+added.URL, "UNMANAGED="+unmanaged.URL, `CHART=
apiVersion: v2
name: core
version: 1.0.0
dependencies:
- {name: amf, version: ^1.0.0, repository: "@vendor", condition: amf.enabled}
- {name: smf, version: 1.x, repository: "`+unmanaged.URL+`"}
- {name: nf, version: ">=1.0.0", repository: "file://../nf"}`)
	p.compare(`
		mkdir core && echo "$CHART" > core/Chart.yaml
		helm dependency update core !! no repository definition for @vendor
		helm repo add vendor $ADDED
		tar czf core.tgz core && helm template core.tgz !! An error occurred while checking for chart dependencies
		helm install core ./core !! INSTALLATION FAILED: An error occurred while checking for chart dependencies
		helm dep up core && cat core/Chart.lock && ls core/charts
		helm dependency build core !! no repository definition for ` + unmanaged.URL + `
		helm repo add second $UNMANAGED`)
	added.Publish("amf", "1.2.0")
	p.compare(`
		rm -r core/charts && helm dependency build core | sort && ls core/charts
		real-helm dependency build core --skip-refresh
		helm dependency update core --skip-refresh && ls core/charts
		rm -r core/charts && helm template ./core --dependency-update | sort
		sed -i.old 's/1.x/1.0.x/' core/Chart.yaml && helm dependency build core !! the lock file (Chart.lock) is out of sync`)
}

func TestPlugins(t *testing.T) {
	newPair(NewFixture(t), `PLUGIN={name: hello, version: 1.0.0, description: Greets, command: "$HELM_PLUGIN_DIR/run first"}`,
		"RUN=#!/bin/sh\necho $HELM_NAMESPACE $HELM_KUBECONTEXT \"$@\"; $HELM_BIN env HELM_NAMESPACE; exit $CODE").compare(`
		helm plugin list
		d=.local/share/helm/plugins/hello; mkdir -p $d; echo "$PLUGIN" > $d/plugin.yaml; echo "$RUN" > $d/run; chmod +x $d/run
		helm plugin ls
		helm hello -n core --own a --kube-context=edge b
		CODE=2 helm hello -n core !! plugin "hello" exited with error
		helm env -n core | grep -v -e BURST -e QPS -e KDUMGR`)
}
