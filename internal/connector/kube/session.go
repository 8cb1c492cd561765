package kube

import (
	"net/http"
	"strconv"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
)

// session holds everything that depends on one kubeconfig. A client replaces its session when the kubeconfig changes.
type session struct {
	access kubeconfig.Access
	config *kubeconfig.Config
	http   *http.Client
	rest   *rest.RESTClient
	link   *link
	apis   atomic.Pointer[APIs]
}

func newSession(access kubeconfig.Access, policy KubeconfigPolicy) (*session, error) {
	parsed, err := kubeconfig.Parse(access, policy.ExecPlugins)
	if err != nil {
		return nil, err
	}
	config := dynamic.ConfigFor(parsed.REST)
	config.UserAgent = "kdumgr"
	config.QPS = -1 // The transport limits the requests in flight instead.
	config.WarningHandlerWithContext = warningHandler{}
	link := &link{}
	config.Wrap(link.newTransport)
	// With a proxy function set, client-go does not keep the transport in its global cache.
	if config.Proxy == nil {
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	config.Proxy, config.Dial = policy.Egress.Proxy(config.Proxy), link.counting(policy.Egress.Dial)

	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	// As in kubectl, a token or a password in the kubeconfig takes the plugin's place.
	if parsed.ExecPlugin != nil && config.BearerToken == "" && config.Username == "" {
		httpClient.Transport = &pluginTransport{plugin: parsed.ExecPlugin, config: config, next: httpClient.Transport}
	}
	// Following a redirect would send the credentials to any host that the response names.
	httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	restClient, err := rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return &session{access: access, config: parsed, http: httpClient, rest: restClient, link: link}, nil
}

// request starts a request for an object, or for its collection if ref has no name. client-go's own retries are off.
func (s *session) request(method string, ref Ref) *rest.Request {
	req := s.rest.Verb(method).AbsPath(apiPath(ref.Resource.GroupVersion())...).MaxRetries(0).
		NamespaceIfScoped(ref.Namespace, ref.Namespace != "").Resource(ref.Resource.Plural)
	if ref.Name != "" {
		req.Name(ref.Name)
	}
	return req
}

func apiPath(groupVersion schema.GroupVersion) []string {
	if groupVersion.Group == "" {
		return []string{"/api", groupVersion.Version}
	}
	return []string{"/apis", groupVersion.Group, groupVersion.Version}
}

// listRequest starts a list or a watch of the objects that a query selects.
func (s *session) listRequest(q Query) *rest.Request {
	req := s.request(http.MethodGet, Ref{Resource: q.Resource, Namespace: q.Namespace})
	if q.Labels != "" {
		req.Param("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		req.Param("fieldSelector", q.Fields)
	}
	if q.maxItems != 0 {
		req.Param("limit", strconv.Itoa(q.maxItems))
	}
	if q.continueToken != "" {
		req.Param("continue", q.continueToken)
	}
	return req
}
