package console

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// instanceRef is any message that names an instance.
type instanceRef interface {
	GetClusterId() string
	GetNamespace() string
	GetName() string
}

func instanceURL(ref instanceRef) string {
	return "/instances/" + url.PathEscape(ref.GetClusterId()) + "/" + url.PathEscape(ref.GetNamespace()) + "/" + url.PathEscape(ref.GetName())
}

func clusterURL(id string) string     { return "/clusters/" + url.PathEscape(id) }
func fleetURL(name string) string     { return "/fleets/" + url.PathEscape(name) }
func siteURL(fleet, id string) string { return fleetURL(fleet) + "/sites/" + url.PathEscape(id) }
func operationURL(id string) string   { return "/operations/" + url.PathEscape(id) }

// wordOf returns "pending install" for INSTANCE_STATE_PENDING_INSTALL, and "" for an unspecified or unknown value.
func wordOf(value protoreflect.Enum) string {
	values := value.Descriptor().Values()
	known := values.ByNumber(value.Number())
	if known == nil || value.Number() == 0 {
		return ""
	}
	prefix := strings.TrimSuffix(string(values.Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(string(known.Name()), prefix), "_", " "))
}

// count returns "1 site" or "2 sites".
func count[N int | int32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// enumerate joins the first few names, and counts the others.
func enumerate(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// brief shortens a message for a row of a list, between words if it can. It keeps the end, which often has the cause.
// The row's own page has all of it.
func brief(message string) string {
	const head, tail = 140, 100
	if runes := []rune(message); len(runes) > head+tail {
		start, end := string(runes[:head]), string(runes[len(runes)-tail:])
		if i := strings.LastIndex(start, " "); i > head/2 {
			start = start[:i]
		}
		if i := strings.Index(end, " "); i < tail/2 {
			end = end[i+1:]
		}
		return start + " … " + end
	}
	return message
}

// formatTime returns a function that formats a time in UTC, so that sites and people in different zones mean the same.
func formatTime(layout string) func(*timestamppb.Timestamp) string {
	return func(at *timestamppb.Timestamp) string {
		if at == nil {
			return ""
		}
		return at.AsTime().Format(layout)
	}
}

// ageOf is coarse, so that a page does not change at each update.
func ageOf(at *timestamppb.Timestamp) string {
	const day = 24 * time.Hour
	switch age := time.Since(at.AsTime()); {
	case age < time.Minute:
		return "just now"
	case age < time.Hour:
		return fmt.Sprintf("%d min ago", age/time.Minute)
	case age < 2*day:
		return fmt.Sprintf("%d h ago", age/time.Hour)
	default:
		return fmt.Sprintf("%d days ago", age/day)
	}
}

// elapsed returns how long something has taken, or has taken so far. It returns "" if it has not started.
func elapsed(start, end *timestamppb.Timestamp) string {
	if start == nil {
		return ""
	}
	if end == nil {
		end = timestamppb.Now()
	}
	duration := max(end.AsTime().Sub(start.AsTime()), 0)
	if duration < time.Second {
		return duration.Round(time.Millisecond).String()
	}
	return duration.Round(time.Second).String()
}
