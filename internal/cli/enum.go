package cli

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// enumWord returns the command line's word for an enum's value: "pending-install" for INSTANCE_STATE_PENDING_INSTALL.
// It returns "" for an unspecified or unknown value.
func enumWord(value protoreflect.Enum) string {
	known := value.Descriptor().Values().ByNumber(value.Number())
	if known == nil || value.Number() == 0 {
		return ""
	}
	return wordOf(value.Descriptor(), known)
}

func wordOf(enum protoreflect.EnumDescriptor, value protoreflect.EnumValueDescriptor) string {
	prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(string(value.Name()), prefix), "_", "-"))
}

// parseEnum finds a value by its word or by its name in the API. It never finds the unspecified value.
func parseEnum(enum protoreflect.EnumDescriptor, text string) (protoreflect.EnumNumber, bool) {
	for i := 1; i < enum.Values().Len(); i++ {
		value := enum.Values().Get(i)
		if strings.EqualFold(text, wordOf(enum, value)) || text == string(value.Name()) {
			return value.Number(), true
		}
	}
	return 0, false
}

// listEnumWords returns the words that parseEnum accepts, for an error message.
func listEnumWords(enum protoreflect.EnumDescriptor) string {
	var words []string
	for i := 1; i < enum.Values().Len(); i++ {
		words = append(words, wordOf(enum, enum.Values().Get(i)))
	}
	return strings.Join(words, ", ")
}
