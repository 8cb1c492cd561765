package harness

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd/api"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Short names for the conditions of an instance.
const (
	Healthy     = kdumgrv1.Condition_CONDITION_HEALTHY
	Progressing = kdumgrv1.Condition_CONDITION_PROGRESSING
	Degraded    = kdumgrv1.Condition_CONDITION_DEGRADED
	Missing     = kdumgrv1.Condition_CONDITION_MISSING
	Unknown     = kdumgrv1.Condition_CONDITION_UNKNOWN
)

// MonitorEvery returns the flag that makes a server monitor its clusters.
func MonitorEvery(interval time.Duration) string { return "--monitor-interval=" + interval.String() }

// Observed returns what ListInstances says of the release, which asks no cluster.
func (f *Fixture) Observed() *kdumgrv1.Observed {
	f.Helper()
	resp, err := f.Server.ListInstances(f.Ctx, &kdumgrv1.ListInstancesRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release})
	require.NoError(f, err)
	require.Len(f, resp.GetInstances(), 1)
	return resp.GetInstances()[0].GetObserved()
}

// AwaitObserved waits until the release is listed with the condition and the drift.
func (f *Fixture) AwaitObserved(condition kdumgrv1.Condition, drifted bool) (observed *kdumgrv1.Observed) {
	f.Helper()
	for deadline := time.Now().Add(WaitTimeout); ; time.Sleep(100 * time.Millisecond) {
		if observed = f.Observed(); observed.GetCondition() == condition && observed.GetDrifted() == drifted {
			return observed
		}
		require.True(f, time.Now().Before(deadline), "waited for %s with drifted=%t, and got %v", condition, drifted, observed)
	}
}

// AwaitChecks waits until the release has been checked so many more times, and returns the conditions that it has had meanwhile.
func (f *Fixture) AwaitChecks(count int) (conditions []kdumgrv1.Condition) {
	f.Helper()
	last := time.Now()
	f.Eventually("the release is checked again", func() bool {
		time.Sleep(75 * time.Millisecond)
		observed := f.Observed()
		if !slices.Contains(conditions, observed.GetCondition()) {
			conditions = append(conditions, observed.GetCondition())
		}
		if at := observed.GetCheckTime().AsTime(); at.After(last) {
			last, count = at, count-1
		}
		return count == 0
	})
	return conditions
}

// Connection returns what GetCluster says of the cluster's connection.
func (f *Fixture) Connection() *kdumgrv1.Connection {
	f.Helper()
	resp, err := f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: f.ClusterID})
	require.NoError(f, err)
	return resp.GetCluster().GetConnection()
}

// MonitorEvents returns the events of the fixture's cluster and its instances, without those of operations.
func (f *Fixture) MonitorEvents() (events []*kdumgrv1.ActivityEvent, types []string) {
	f.Helper()
	resp, err := f.Server.ListEvents(f.Ctx, &kdumgrv1.ListEventsRequest{ClusterId: f.ClusterID, Types: []string{"instance.*", "cluster.*"}})
	require.NoError(f, err)
	for _, event := range resp.GetEvents() {
		types = append(types, event.GetType())
	}
	return resp.GetEvents(), types
}

// AwaitMonitorEvents waits until MonitorEvents has as many events as there are types, and requires that it has exactly these.
func (f *Fixture) AwaitMonitorEvents(wanted ...string) (events []*kdumgrv1.ActivityEvent) {
	f.Helper()
	var types []string
	f.Eventually(fmt.Sprint("the events are ", wanted), func() bool {
		time.Sleep(75 * time.Millisecond)
		events, types = f.MonitorEvents()
		return len(types) >= len(wanted)
	})
	require.Equal(f, wanted, types, events)
	return events
}

// SetPodState gives the first container of the namespace's only pod a state, as the kubelet would. fields is YAML for the rest of
// the container's status.
func (f *Fixture) SetPodState(ready bool, fields string) {
	f.Helper()
	pods := f.Pods()
	require.Len(f, pods, 1)
	container, status := pods[0].Spec.Containers[0], map[bool]string{true: "True", false: "False"}[ready]
	f.Patch("Pod", pods[0].Name, fmt.Sprintf(
		`status: {conditions: [{type: Ready, status: %q, lastTransitionTime: %q}], containerStatuses: [{name: %s, image: %q, ready: %t, %s}]}`,
		status, time.Now().UTC().Format(time.RFC3339), container.Name, container.Image, ready, fields), "status")
}

// CrashPod puts the namespace's only pod into CrashLoopBackOff. message is its termination message.
func (f *Fixture) CrashPod(message string) {
	f.Helper()
	f.SetPodState(false, fmt.Sprintf(
		`restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, reason: Error, message: %q}}`, message))
}

// RevivePod undoes CrashPod.
func (f *Fixture) RevivePod() {
	f.Helper()
	f.SetPodState(true, `restartCount: 4, state: {running: {}}`)
}

// KubeconfigThatExpires returns an administrator's kubeconfig whose client certificate expires at a time, which may be past.
func (f *Fixture) KubeconfigThatExpires(at time.Time) string {
	f.Helper()
	config := Env.Cluster.Config
	authority, err := tls.X509KeyPair(config.CertData, config.KeyData)
	require.NoError(f, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "expiring", Organization: []string{"system:masters"}}, NotBefore: time.Now().Add(-time.Hour), NotAfter: at,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, authority.Leaf.PublicKey, authority.PrivateKey)
	require.NoError(f, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return f.Kubeconfig(WithUser(api.AuthInfo{ClientCertificateData: certificate, ClientKeyData: config.KeyData}))
}
