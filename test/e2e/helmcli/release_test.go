package helmcli

import (
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

func TestReadingReleases(t *testing.T) {
	p := newPair(NewFixture(t)).createNamespaces()
	for _, s := range p.both() {
		s.env = append(s.env, "HELM_NAMESPACE="+s.Namespace)
	}
	p.compare(`
		helm list
		helm list -o json
		helm install nf ./nf --set hook=ok,tests.first=ok --labels team=core --description mine
		helm install gone ./nf -o json --no-hooks --hide-notes
		helm uninstall gone --keep-history --description bye
		helm upgrade nf ./nf --set a=1 --labels tier=edge,team=null --hide-notes
		helm ls
		helm list -a -o yaml
		helm list --uninstalled --no-headers
		helm list --superseded --time-format 2006
		helm list -aqr
		helm list -aq -o json --filter '^g' --max 1
		helm list -aq --offset 1
		helm list -aq -l tier=edge,status=deployed
		helm history nf
		helm hist nf --max 1 -o json
		helm status gone --show-desc
		helm status nf --revision 1 -o json
		helm get all nf --revision 1
		helm get hooks nf --revision 1
		helm get notes nf
		helm get metadata nf
		helm get metadata nf -o yaml
		helm get values nf
		helm get values gone
		helm get values nf -a
		helm get values nf --revision 7 !! release: not found
		helm history absent !! release: not found
		helm status !! "helm status" requires 1 argument
		helm status Bad_Name !! releaseContent: Release name is invalid: Bad_Name
		helm history Bad_Name !! release name is invalid
		helm list -o wide !! invalid argument "wide" for "-o, --output" flag: invalid format type`)
}

func TestValuesHaveHelmsMeaning(t *testing.T) {
	newPair(NewFixture(t)).createNamespaces().compare(`
		printf 'big: 9007199254740993\norder: file\nnested: {removable: null}\n---\nsecond: ignored\n' > values.yaml
		printf '{a, b}\\c\nline' > text
		helm install nf ./nf -n $NS --set-literal 'literal=a,b' --set-string order=string,n=1 --set order=set --set-json 'json={"n":10000000}' --set-file text=text,'dotted\.key=text' -f values.yaml
		helm upgrade nf ./nf -n $NS
		helm upgrade nf ./nf -n $NS --reuse-values --set order=null,nested.kept=null
		helm upgrade nf ./nf -n $NS --reset-then-reuse-values --set json=null
		echo 'only: this' | helm upgrade nf ./nf -n $NS -f -
		echo '# nothing' | helm upgrade nf ./nf -n $NS -f -
		helm upgrade nf ./nf -n $NS --reset-values --reuse-values --history-max 2
		helm upgrade nf ./nf -n $NS --reuse-values --history-max 1
		helm upgrade nf ./nf -n $NS --set replicaCount=many !! UPGRADE FAILED: values don't meet the specifications of the schema(s)
		helm template nf ./nf --set-string replicaCount=1 --skip-schema-validation
		helm upgrade nf ./nf -n $NS --set fail=true !! UPGRADE FAILED: execution error at (nf/templates/config.yaml
		helm upgrade nf ./nf -n $NS -f absent.yaml !! open absent.yaml: no such file or directory`)
}

func TestChangingReleases(t *testing.T) {
	p := newPair(NewFixture(t))
	p.compare(`
		helm install nf ./nf -n $NS !! INSTALLATION FAILED: create: failed to create: namespaces "$NS" not found
		helm install nf ./nf -n $NS --dry-run --set hook=ok
		helm install nf ./nf -n $NS --dry-run=server --debug --hide-secret
		helm install ./nf -n $NS !! INSTALLATION FAILED: must either provide a name or specify --generate-name
		helm install nf ./absent -n $NS !! INSTALLATION FAILED: path "./absent" not found
		helm upgrade nf ./nf -n $NS !! UPGRADE FAILED: "nf" has no deployed releases
		helm rollback nf -n $NS !! release: not found
		helm uninstall nf -n $NS --ignore-not-found
		helm upgrade --install nf ./nf -n $NS --create-namespace --set keep=true
		helm rollback nf -n $NS !! release has no 0 version
		helm upgrade -i nf ./nf -n $NS --dry-run --set a=1
		helm upgrade -i nf ./nf -n $NS --wait --set keep=true,a=1
		helm rollback nf 9 -n $NS !! release has no 9 version
		helm rollback nf 1 -n $NS --dry-run
		helm uninstall nf -n $NS --dry-run
		helm uninstall nf -n $NS --keep-history --wait
		helm uninstall nf -n $NS --keep-history !! the release named "nf" is already deleted
		helm install nf ./nf -n $NS !! INSTALLATION FAILED: cannot re-use a name that is still in use
		helm upgrade nf ./nf -n $NS !! UPGRADE FAILED: "nf" has no deployed releases
		kubectl create configmap -n $NS extra
		helm install other ./nf -n $NS --set extra=true !! INSTALLATION FAILED: Unable to continue with install
		helm install other ./nf -n $NS --set extra=true --take-ownership
		helm un nf other -n $NS
		helm install -g ./nf -n $NS --dry-run | grep -cE '^NAME: nf-[0-9]{10}$'
		helm install nf ./nf -n $NS --post-renderer false !! INSTALLATION FAILED: error while running post render on files
		helm list --kube-apiserver https://127.0.0.1:1 !! Kubernetes cluster unreachable`)
}

func TestFailuresAndWaits(t *testing.T) {
	p := newPair(NewFixture(t)).createNamespaces()
	p.compare(`
		helm install nf ./nf -n $NS --atomic --timeout 1s --set tag=missing !! INSTALLATION FAILED: release nf failed, and has been uninstalled due to atomic being set: context deadline exceeded
		helm install nf ./nf -n $NS --set hook=fails !! INSTALLATION FAILED: failed pre-install:
		helm upgrade -i nf ./nf -n $NS --atomic --set hook=fails !! UPGRADE FAILED: unable to find a previously successful release
		helm uninstall nf -n $NS
		helm install nf ./nf -n $NS --atomic --set job=creating
		helm upgrade nf ./nf -n $NS --wait --wait-for-jobs --timeout 1s !! UPGRADE FAILED: context deadline exceeded
		helm upgrade nf ./nf -n $NS --timeout 1ms --set tag=missing
		helm upgrade nf ./nf -n $NS --set tag=2
		helm upgrade nf ./nf -n $NS --set hook=fails !! UPGRADE FAILED: pre-upgrade hooks failed:
		helm upgrade nf ./nf -n $NS --atomic --set hook=fails,replicaCount=5 !! UPGRADE FAILED: release nf failed, and has been rolled back due to atomic being set: pre-upgrade hooks failed:
		helm get values nf -n $NS -o json
		helm upgrade nf ./nf -n $NS --atomic --set port=70000,tag=2 !! UPGRADE FAILED: release nf failed, and has been rolled back due to atomic being set:
		helm upgrade nf ./nf -n $NS --wait --timeout 1s --cleanup-on-fail --set extra=true,tag=missing !! UPGRADE FAILED: context deadline exceeded
		helm history nf -n $NS | grep '^[0-9R]'`)
	p.ours.fails(`helm upgrade nf ./nf -n $NS --wait --timeout 5s --set tag=missing`, "ImagePullBackOff", "(kdumgr: TIMEOUT, operation ")
}

func TestInstallReplacesAFailedRelease(t *testing.T) {
	s := kdumgrShell(NewFixture(t))
	s.fails(`helm install nf ./nf -n $NS --create-namespace --set port=70000`)
	require.Contains(t, s.run(`helm install nf ./nf -n $NS --replace`), "REVISION: 2")
}

func TestTests(t *testing.T) {
	newPair(NewFixture(t)).createNamespaces().compare(`
		helm install plain ./nf -n $NS
		helm test plain -n $NS
		cp -r nf data && echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: data, annotations: {helm.sh/hook: test}}}' > data/templates/data.yaml
		helm upgrade plain ./data -n $NS
		helm test plain -n $NS
		helm install nf ./nf -n $NS --set tests.first=fails,tests.second=ok
		helm test nf -n $NS --filter name=second --logs
		helm test nf -n $NS --filter '!name=first' --hide-notes
		helm upgrade nf ./nf -n $NS --set tests.first=ok,tests.second=fails
		helm test absent -n $NS !! release: not found
		helm test nf -n $NS --logs !! 1 `)
}

func TestReleaseThatAKilledHelmLeftPending(t *testing.T) {
	p := newPair(NewFixture(t)).createNamespaces()
	const kill = `& until real-helm list -q --pending -n $NS | grep -q nf && kubectl get job -n $NS migrate >/dev/null 2>&1; do sleep .1; done; kill -9 $!`
	for _, s := range p.both() {
		s.try(`real-helm install nf ./nf -n $NS --set hook=creating ` + kill)
		require.Equal(t, "1 pending-install", s.History())
	}
	p.compare(`
		helm list -n $NS
		helm install nf ./nf -n $NS !! INSTALLATION FAILED: cannot re-use a name that is still in use
		helm upgrade nf ./nf -n $NS !! UPGRADE FAILED: another operation (install/upgrade/rollback) is in progress
		helm uninstall nf -n $NS`)
}
