package stack

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The placeholders for a Service that does not exist yet, as JSON. The IP address is reserved for documentation.
const (
	placeholderAddress = `"192.0.2.1"`
	placeholderPort    = "65535"
)

// singleKey matches one key in the syntax of Helm's --set, in which "=" and "," must be escaped.
var singleKey = regexp.MustCompile(`^(?:[^=,\\]|\\.)+$`)

// checkFromAppLayers refuses a from_app layer whose app is not a dependency, or whose key is invalid.
func checkFromAppLayers(spec *appSpec) error {
	for i, layer := range spec.upgrade.GetValues() {
		from := layer.GetFromApp()
		if from == nil {
			continue
		}
		field := fmt.Sprintf("values[%d].from_app", i)
		if !slices.Contains(spec.app.GetDependsOn(), from.GetApp()) {
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".app",
				"%.80q is not in depends_on: an app can take addresses only from its dependencies", from.GetApp())
		}
		if !singleKey.MatchString(from.GetKey()) {
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".key", `must be one key without a value, such as "amf.address"`)
		}
	}
	return nil
}

// withAddresses returns a copy of the app's upgrade request, in which each from_app layer has become a
// set_json layer. lookUp returns a layer's address or port as JSON.
func (a *appSpec) withAddresses(lookUp func(*kdumgrv1.FromApp) (string, error)) (*kdumgrv1.UpgradeRequest, error) {
	upgrade := proto.CloneOf(a.upgrade)
	for i, layer := range upgrade.GetValues() {
		from := layer.GetFromApp()
		if from == nil {
			continue
		}
		value, err := lookUp(from)
		if err != nil {
			return nil, kdu.InField(fmt.Sprintf("values[%d].from_app", i), err)
		}
		layer.Source = &kdumgrv1.ValuesLayer_SetJson{SetJson: from.GetKey() + "=" + value}
	}
	return upgrade, nil
}

func placeholderFor(from *kdumgrv1.FromApp) string {
	if from.GetPort() != "" {
		return placeholderPort
	}
	return placeholderAddress
}

// liveAddress returns, as JSON, the address or port that a from_app layer takes from a dependency's running Service.
func (s *Service) liveAddress(ctx context.Context, dependency *appSpec, from *kdumgrv1.FromApp) (string, error) {
	services, err := s.liveServices(ctx, dependency.app)
	if err != nil {
		return "", err
	}
	return addressIn(services, from)
}

func (s *Service) liveServices(ctx context.Context, app *kdumgrv1.StackApp) ([]*kdumgrv1.Service, error) {
	req := &kdumgrv1.StatusRequest{ClusterId: app.GetClusterId(), Namespace: app.GetNamespace(), Name: instanceOf(app).Name}
	status, err := s.lifecycle.Status(ctx, req)
	return status.GetServices(), err
}

// addressIn returns, as JSON, the address or port that a from_app layer takes from one of an app's Services.
func addressIn(services []*kdumgrv1.Service, from *kdumgrv1.FromApp) (string, error) {
	service := findService(services, from.GetService())
	switch {
	case service == nil:
		return "", errNoService(from, serviceNames(services))
	case from.GetPort() != "":
		return servicePort(service, from)
	default:
		return serviceAddress(service, from)
	}
}

// findService returns the Service with a name, or nil. The name may be empty if there is only one Service.
func findService(services []*kdumgrv1.Service, name string) *kdumgrv1.Service {
	for _, service := range services {
		if service.GetName() == name || name == "" && len(services) == 1 {
			return service
		}
	}
	return nil
}

func serviceNames(services []*kdumgrv1.Service) []string {
	var names []string
	for _, service := range services {
		names = append(names, service.GetName())
	}
	return names
}

// errNoService returns the error for a from_app layer that matches none of the named Services.
func errNoService(from *kdumgrv1.FromApp, names []string) error {
	switch {
	case len(names) == 0:
		return kdu.Errorf(kdu.AddressNotFound, "app %q has no Service to take an address from", from.GetApp())
	case from.GetService() == "":
		return kdu.Errorf(kdu.AddressNotFound, "app %q has several Services: set service to one of %s", from.GetApp(), kdu.Enumerate(names, ", "))
	default:
		return kdu.Errorf(kdu.AddressNotFound, "app %q has no Service %.80q. Its Services are: %s",
			from.GetApp(), from.GetService(), kdu.Enumerate(names, ", "))
	}
}

func serviceAddress(service *kdumgrv1.Service, from *kdumgrv1.FromApp) (string, error) {
	address, kind := service.GetClusterIp(), "cluster IP"
	if from.GetExternal() {
		address, kind = cmp.Or(service.GetExternalAddresses()...), "external address"
	}
	if address == "" || address == "None" {
		return "", kdu.Errorf(kdu.AddressNotFound, "the %s Service %q of app %q has no %s",
			service.GetType(), service.GetName(), from.GetApp(), kind)
	}
	text, err := json.Marshal(address)
	return string(text), err
}

// servicePort returns the number of the port that a layer names by name or by number. With external, it returns
// the node port instead if that is the only way to reach the Service from outside.
func servicePort(service *kdumgrv1.Service, from *kdumgrv1.FromApp) (string, error) {
	var names []string
	for _, port := range service.GetPorts() {
		number := fmt.Sprint(port.GetPort())
		if from.GetPort() != port.GetName() && from.GetPort() != number {
			names = append(names, cmp.Or(port.GetName(), number))
			continue
		}
		if from.GetExternal() && service.GetType() == "NodePort" && len(service.GetExternalAddresses()) == 0 {
			return fmt.Sprint(port.GetNodePort()), nil
		}
		return number, nil
	}
	return "", kdu.Errorf(kdu.AddressNotFound, "the Service %q of app %q has no port %.80q. Its ports are: %s",
		service.GetName(), from.GetApp(), from.GetPort(), kdu.Enumerate(names, ", "))
}

// crossClusterWarnings returns a warning for each cluster IP that is passed to an app on another cluster.
func (l *layout) crossClusterWarnings() []string {
	var warnings []string
	for _, spec := range l.apps {
		for _, layer := range spec.upgrade.GetValues() {
			from := layer.GetFromApp()
			takesClusterIP := from != nil && from.GetPort() == "" && !from.GetExternal()
			if takesClusterIP && l.byName[from.GetApp()].app.GetClusterId() != spec.app.GetClusterId() {
				warnings = append(warnings, fmt.Sprintf(
					"app %q takes a cluster IP from app %q, which is on another cluster: the from_app layer may need `external`",
					spec.app.GetName(), from.GetApp()))
			}
		}
	}
	return warnings
}
