package kdu

import "google.golang.org/protobuf/reflect/protoreflect"

// CheckEnum refuses a number that the field's enum does not define. A newer client may send one,
// and treating it as the default would do something other than what was asked.
func CheckEnum(field string, value protoreflect.Enum) error {
	if value.Descriptor().Values().ByNumber(value.Number()) == nil {
		return FieldErrorf(InvalidArgument, field, "unknown %s value %d: the client may be newer than this server",
			value.Descriptor().Name(), value.Number())
	}
	return nil
}
