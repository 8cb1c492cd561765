package manifest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestNetworkAttachmentsAreInstalledBeforeWorkloads(t *testing.T) {
	const attachment = "NetworkAttachmentDefinition.k8s.cni.cncf.io"
	for kinds, want := range map[string]string{
		"Service Deployment.apps Job.batch " + attachment + " Widget": "Service " + attachment + " Deployment.apps Job.batch Widget",
		"Service " + attachment:                       "Service " + attachment,
		"Pod NetworkAttachmentDefinition.example.com": "Pod NetworkAttachmentDefinition.example.com",
	} {
		var objects []Object
		for kind := range strings.FieldsSeq(kinds) {
			var object Object
			object.Resource.GroupVersionKind = schema.ParseGroupKind(kind).WithVersion("v1")
			objects = append(objects, object)
		}
		var got []string
		for _, object := range InstallOrder(objects) {
			got = append(got, object.Resource.GroupKind().String())
		}
		require.Equal(t, want, strings.Join(got, " "))
	}
}

func TestUninstallOrderIsHelms(t *testing.T) {
	objects := strings.Fields("Widget/a Namespace/a Secret/b Gadget/a Deployment/a Secret/a Service/a")
	SortForUninstall(objects, func(object string) string { return strings.Split(object, "/")[0] })
	require.Equal(t, strings.Fields("Service/a Deployment/a Secret/b Secret/a Namespace/a Gadget/a Widget/a"), objects)
}
