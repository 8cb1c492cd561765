package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestWindowOpensInLocalTime(t *testing.T) {
	every := func(start string, duration time.Duration, zone string, days ...string) *kdumgrv1.Window {
		return &kdumgrv1.Window{Days: days, Start: start, Duration: durationpb.New(duration), TimeZone: zone}
	}
	// In 2027 Berlin's clocks move at 01:00 UTC on 28 March and 31 October. 5 January is a Tuesday.
	const berlin, isOpen = "Europe/Berlin", ""
	for _, tc := range []struct {
		name   string
		window *kdumgrv1.Window
		// now and opens are in UTC.
		now, opens string
	}{
		{"before the start", every("01:00", time.Hour, ""), "01-05 00:59", "01-05 01:00"},
		{"at the start", every("01:00", time.Hour, ""), "01-05 01:00", isOpen},
		{"at the end", every("01:00", time.Hour, ""), "01-05 02:00", "01-06 01:00"},
		{"after midnight", every("23:00", 4*time.Hour, "", "TUE"), "01-06 02:59", isOpen},
		{"before midnight of the wrong day", every("23:00", 4*time.Hour, "", "TUE"), "01-05 01:00", "01-05 23:00"},
		{"between two days", every("01:00", time.Hour, "", "tue", "FRI"), "01-06 01:30", "01-08 01:00"},
		{"until the next week", every("01:00", time.Hour, "", "TUE"), "01-05 02:00", "01-12 01:00"},
		{"on the last of several days", every("20:00", 60*time.Hour, "", "FRI"), "01-11 07:59", isOpen},
		{"for a whole week", every("01:00", week, "", "TUE"), "01-12 00:59", isOpen},
		{"on the local day", every("01:00", time.Hour, "Pacific/Auckland", "TUE"), "01-04 00:00", "01-04 12:00"},
		{"after the spring change", every("04:00", time.Hour, berlin), "03-27 12:00", "03-28 02:00"},
		{"at a time that spring skips", every("02:30", time.Hour, berlin), "03-27 12:00", "03-28 01:30"},
		{"for its whole duration in spring", every("01:00", 3*time.Hour, berlin), "03-28 02:59", isOpen},
		{"at a midnight that spring skips", every("00:00", time.Hour, "America/Santiago", "SUN"), "09-04 12:00", "09-05 04:00"},
		{"at a time that autumn repeats", every("02:30", 20*time.Minute, berlin), "10-30 12:00", "10-31 00:30"},
		{"only once in autumn", every("02:30", 20*time.Minute, berlin), "10-31 01:30", "11-01 01:30"},
		{"for no more than its duration in autumn", every("01:00", 3*time.Hour, berlin), "10-31 02:00", "11-01 00:00"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w, err := compileWindow("window", tc.window)
			require.NoError(t, err)
			now, err := time.Parse("2006-01-02 15:04", "2027-"+tc.now)
			require.NoError(t, err)
			if tc.opens == isOpen {
				tc.opens = tc.now
			}
			require.Equal(t, tc.opens, w.nextOpen(now, w.zone).UTC().Format("01-02 15:04"))
		})
	}
}
