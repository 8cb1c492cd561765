package apply

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// satisfies reports whether live has all that is wanted. A patch alone cannot tell: the server
// respells quantities, drops empty fields and fills in defaults, so that a patch which changes
// nothing is often not empty.
func satisfies(live, wanted *kube.Object, typed runtime.Object) bool {
	spelt := wanted.Object
	if typed != nil {
		const refuseUnknown = true
		converter := runtime.DefaultUnstructuredConverter
		err := converter.FromUnstructuredWithValidation(wanted.Object, typed, refuseUnknown)
		if err == nil {
			spelt, err = converter.ToUnstructured(typed)
		}
		if err != nil {
			return false
		}
	}
	for key, value := range wanted.Object {
		if key != "status" && !covers(live.Object[key], value, spelt[key]) {
			return false
		}
	}
	return true
}

// covers compares one live value with the one that a chart wrote. spelt is the latter as the server
// would store it: nil if it would leave it out.
func covers(live, written, spelt any) bool {
	switch written := written.(type) {
	case nil:
		return true
	case fields:
		liveFields, _ := live.(fields)
		speltFields, kept := spelt.(fields)
		if kept && live == nil {
			return false
		}
		for key, value := range written {
			if !covers(liveFields[key], value, speltFields[key]) {
				return false
			}
		}
		return true
	case []any:
		liveItems, _ := live.([]any)
		speltItems, _ := spelt.([]any)
		if len(liveItems) != len(written) || len(speltItems) != len(written) {
			return false
		}
		for i, item := range written {
			if !covers(liveItems[i], item, speltItems[i]) {
				return false
			}
		}
		return true
	}
	return reflect.DeepEqual(live, spelt)
}
