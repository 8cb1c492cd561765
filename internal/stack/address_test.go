package stack

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestAddressOfAService(t *testing.T) {
	balancer := &kdumgrv1.Service{Type: "LoadBalancer", ClusterIp: "10.0.0.7", ExternalAddresses: []string{"amf.example", "198.51.100.4"}}
	for name, test := range map[string]struct {
		service       *kdumgrv1.Service
		external      bool
		want, missing string
	}{
		"cluster IP":             {service: balancer, want: `"10.0.0.7"`},
		"first external address": {service: balancer, external: true, want: `"amf.example"`},
		"headless":               {service: &kdumgrv1.Service{ClusterIp: "None"}, missing: "no cluster IP"},
		"ExternalName":           {service: &kdumgrv1.Service{Type: "ExternalName"}, missing: "no cluster IP"},
		"not exposed":            {service: &kdumgrv1.Service{ClusterIp: "10.0.0.7"}, external: true, missing: "no external address"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := serviceAddress(test.service, &kdumgrv1.FromApp{External: test.external})
			require.Equal(t, test.want, got)
			if test.missing == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, test.missing)
			require.True(t, kdu.Is(err, kdu.AddressNotFound))
		})
	}
}

func TestPortOfAService(t *testing.T) {
	service := func(serviceType string, external ...string) *kdumgrv1.Service {
		return &kdumgrv1.Service{Type: serviceType, ExternalAddresses: external, Ports: []*kdumgrv1.ServicePort{
			{Port: 80, NodePort: 30080}, {Name: "ngap", Port: 38412, NodePort: 31412},
		}}
	}
	for name, test := range map[string]struct {
		service *kdumgrv1.Service
		from    *kdumgrv1.FromApp
		want    string
	}{
		"by name":                      {service("NodePort"), &kdumgrv1.FromApp{Port: "ngap"}, "38412"},
		"by number":                    {service("NodePort"), &kdumgrv1.FromApp{Port: "80"}, "80"},
		"external NodePort":            {service("NodePort"), &kdumgrv1.FromApp{Port: "ngap", External: true}, "31412"},
		"NodePort with an external IP": {service("NodePort", "198.51.100.4"), &kdumgrv1.FromApp{Port: "ngap", External: true}, "38412"},
		"external LoadBalancer":        {service("LoadBalancer"), &kdumgrv1.FromApp{Port: "ngap", External: true}, "38412"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := servicePort(test.service, test.from)
			require.NoError(t, err)
			require.Equal(t, test.want, got)
		})
	}

	_, err := servicePort(service("ClusterIP"), &kdumgrv1.FromApp{Port: "sbi"})
	require.ErrorContains(t, err, "80, ngap")
	require.True(t, kdu.Is(err, kdu.AddressNotFound))
}

func TestLayerNeedsNoServiceNameIfTheAppHasOnlyOneService(t *testing.T) {
	amf, smf := &kdumgrv1.Service{Name: "amf", ClusterIp: "10.0.0.1"}, &kdumgrv1.Service{Name: "smf", ClusterIp: "10.0.0.2"}
	address, err := addressIn([]*kdumgrv1.Service{amf}, &kdumgrv1.FromApp{App: "core"})
	require.NoError(t, err)
	require.Equal(t, `"10.0.0.1"`, address)

	_, err = addressIn([]*kdumgrv1.Service{amf, smf}, &kdumgrv1.FromApp{App: "core"})
	require.ErrorContains(t, err, "set service to one of amf, smf")
	_, err = addressIn(nil, &kdumgrv1.FromApp{App: "core"})
	require.ErrorContains(t, err, `app "core" has no Service`)
}

func TestFromAppLayersBecomeSetJSONInACopyOfTheRequest(t *testing.T) {
	radio := requestedApp("radio", "core")
	radio.Values = []*kdumgrv1.ValuesLayer{
		{Source: &kdumgrv1.ValuesLayer_Set{Set: "a=1"}},
		fromAppLayer(&kdumgrv1.FromApp{App: "core", Key: `amf\.ip`}),
		fromAppLayer(&kdumgrv1.FromApp{App: "core", Key: "amf.port", Port: "ngap"}),
	}
	spec := mustLayout(t, applyRequest(requestedApp("core"), radio)).byName["radio"]

	change, err := spec.withAddresses(func(from *kdumgrv1.FromApp) (string, error) { return placeholderFor(from), nil })
	require.NoError(t, err)
	layers := change.GetValues()
	require.Equal(t, "a=1", layers[0].GetSet())
	require.Equal(t, `amf\.ip="192.0.2.1"`, layers[1].GetSetJson())
	require.Equal(t, "amf.port=65535", layers[2].GetSetJson())
	require.NotNil(t, radio.GetValues()[1].GetFromApp(), "a resumed operation resolves the layer again")

	_, err = spec.withAddresses(func(*kdumgrv1.FromApp) (string, error) { return "", kdu.Errorf(kdu.AddressNotFound, "no address") })
	require.Error(t, err)
	require.Equal(t, "values[1].from_app", kdu.AsError(err).Field)
}

func TestOnlyAClusterIPOfAnotherClusterGetsAWarning(t *testing.T) {
	for name, test := range map[string]struct {
		cluster  string
		from     *kdumgrv1.FromApp
		warnings int
	}{
		"cluster IP of another cluster": {"edge", &kdumgrv1.FromApp{App: "core", Key: "k"}, 1},
		"same cluster":                  {"central", &kdumgrv1.FromApp{App: "core", Key: "k"}, 0},
		"external address":              {"edge", &kdumgrv1.FromApp{App: "core", Key: "k", External: true}, 0},
		"port":                          {"edge", &kdumgrv1.FromApp{App: "core", Key: "k", Port: "80"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			radio := requestedApp("radio", "core")
			radio.ClusterId, radio.Values = test.cluster, []*kdumgrv1.ValuesLayer{fromAppLayer(test.from)}
			require.Len(t, mustLayout(t, applyRequest(requestedApp("core"), radio)).crossClusterWarnings(), test.warnings)
		})
	}
}
