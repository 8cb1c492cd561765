package cli

import (
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// timeLayouts are the forms of a time on the command line. They include the form that the tables print.
var timeLayouts = []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly}

// timeFlag takes a time, or a duration that counts back from now. A time without a zone is local.
type timeFlag struct{ value **timestamppb.Timestamp }

func (f timeFlag) String() string { return localTime(*f.value) }
func (timeFlag) Type() string     { return "time" }

func (f timeFlag) Set(text string) error {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		*f.value = timestamppb.New(time.Now().Add(-age))
		return nil
	}
	for _, layout := range timeLayouts {
		if parsed, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			*f.value = timestamppb.New(parsed)
			return nil
		}
	}
	return errors.New("use a duration before now, such as 90m or 48h, or a time, such as 2026-03-01, " +
		"'2026-03-01 14:30' or 2026-03-01T14:30:00Z")
}
