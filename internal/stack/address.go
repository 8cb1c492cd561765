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

// The stand-ins for what does not exist yet. The address is one that is reserved for documentation.
const (
	standInAddress = `"192.0.2.1"`
	standInPort    = "65535"
)

// checkFromApp refuses a `from_app` layer that names no dependency.
func checkFromApp(m *member) error {
	for i, layer := range m.change.GetValues() {
		field := fmt.Sprintf("values[%d].from_app", i)
		switch from := layer.GetFromApp(); {
		case from == nil:
		case !slices.Contains(m.app.GetDependsOn(), from.GetApp()):
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".app", "%.80q is not in depends_on", from.GetApp())
		case !oneKey.MatchString(from.GetKey()):
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".key", "must be one key, written as for set")
		}
	}
	return nil
}

var oneKey = regexp.MustCompile(`^(?:[^=,\\]|\\.)+$`)

// filled returns a member's change with each `from_app` layer replaced by the JSON that value gives for it.
func (m *member) filled(value func(*kdumgrv1.FromApp) (string, error)) (*kdumgrv1.UpgradeRequest, error) {
	change := proto.CloneOf(m.change)
	for i, layer := range change.GetValues() {
		if from := layer.GetFromApp(); from != nil {
			text, err := value(from)
			if err != nil {
				return nil, kdu.InField(fmt.Sprintf("values[%d].from_app", i), err)
			}
			layer.Source = &kdumgrv1.ValuesLayer_SetJson{SetJson: from.GetKey() + "=" + text}
		}
	}
	return change, nil
}

func standIn(from *kdumgrv1.FromApp) (string, error) {
	if from.GetPort() != "" {
		return standInPort, nil
	}
	return standInAddress, nil
}

// addressIn returns, as JSON, what a layer takes from a dependency as that is now.
func (s *Service) addressIn(ctx context.Context, dependency *member, from *kdumgrv1.FromApp) (string, error) {
	app := dependency.app
	status, err := s.lifecycle.Status(ctx, &kdumgrv1.StatusRequest{ClusterId: app.GetClusterId(), Namespace: app.GetNamespace(), Name: app.GetName()})
	if err != nil {
		return "", err
	}
	var names []string
	for _, service := range status.GetServices() {
		if service.GetName() == from.GetService() || from.GetService() == "" && len(status.GetServices()) == 1 {
			if from.GetPort() != "" {
				return portOf(service, from)
			}
			return addressOf(service, from)
		}
		names = append(names, service.GetName())
	}
	return "", kdu.Errorf(kdu.AddressNotFound, "app %q has no Service %.80q, only: %s", app.GetName(), from.GetService(), kdu.Enumerate(names, ", "))
}

func addressOf(service *kdumgrv1.Service, from *kdumgrv1.FromApp) (string, error) {
	address, lack := service.GetClusterIp(), "cluster IP"
	if from.GetExternal() {
		address, lack = cmp.Or(service.GetExternalAddresses()...), "external address"
	}
	if address == "" || address == "None" {
		return "", kdu.Errorf(kdu.AddressNotFound, "the Service %s of app %q, of the type %s, has no %s", service.GetName(), from.GetApp(), service.GetType(), lack)
	}
	text, err := json.Marshal(address)
	return string(text), err
}

// portOf takes the node port of a Service that is reached from outside only by that.
func portOf(service *kdumgrv1.Service, from *kdumgrv1.FromApp) (string, error) {
	var names []string
	for _, port := range service.GetPorts() {
		switch number := fmt.Sprint(port.GetPort()); {
		case from.GetPort() != port.GetName() && from.GetPort() != number:
			names = append(names, cmp.Or(port.GetName(), number))
		case from.GetExternal() && service.GetType() == "NodePort" && len(service.GetExternalAddresses()) == 0:
			return fmt.Sprint(port.GetNodePort()), nil
		default:
			return number, nil
		}
	}
	return "", kdu.Errorf(kdu.AddressNotFound, "the Service %s of app %q has no port %.80q, only: %s", service.GetName(), from.GetApp(), from.GetPort(), kdu.Enumerate(names, ", "))
}

// remoteAddresses warns of each cluster IP that is passed to another cluster.
func (l *layout) remoteAddresses() (warnings []string) {
	for _, m := range l.apps {
		for _, layer := range m.change.GetValues() {
			if from := layer.GetFromApp(); from != nil && from.GetPort() == "" && !from.GetExternal() && l.byName[from.GetApp()].app.GetClusterId() != m.app.GetClusterId() {
				warnings = append(warnings, fmt.Sprintf("app %q takes a cluster IP of %q, which is on another cluster: it may need `external`", m.app.GetName(), from.GetApp()))
			}
		}
	}
	return warnings
}
