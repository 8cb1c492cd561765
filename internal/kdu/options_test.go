package kdu

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestStuckAfterOfZeroIsNotTheDefault(t *testing.T) {
	require.Equal(t, 120*time.Second, Options{&kdumgrv1.Options{}}.StuckAfter())
	require.Equal(t, time.Second, Options{&kdumgrv1.Options{StuckAfter: durationpb.New(time.Second)}}.StuckAfter())
	require.Zero(t, Options{&kdumgrv1.Options{StuckAfter: durationpb.New(0)}}.StuckAfter(), "0s means never")
}

func TestMaxHistoryOfZeroIsNotTheDefault(t *testing.T) {
	require.Equal(t, 10, Options{&kdumgrv1.Options{}}.MaxHistory())
	require.Equal(t, 3, Options{&kdumgrv1.Options{MaxHistory: new(int32(3))}}.MaxHistory())
	require.Zero(t, Options{&kdumgrv1.Options{MaxHistory: new(int32(0))}}.MaxHistory(), "0 keeps all revisions")
}

func TestTimeoutOfZeroIsTheDefault(t *testing.T) {
	require.Equal(t, 300*time.Second, Options{&kdumgrv1.Options{Timeout: durationpb.New(0)}}.Timeout())
	require.Equal(t, time.Second, Options{&kdumgrv1.Options{Timeout: durationpb.New(time.Second)}}.Timeout())
}

func TestInvalidOptionsNameTheirField(t *testing.T) {
	atTheLimits := &kdumgrv1.Options{Timeout: durationpb.New(24 * time.Hour), Description: strings.Repeat("x", 1024)}
	require.NoError(t, Options{atTheLimits}.Check())

	for name, test := range map[string]struct {
		options *kdumgrv1.Options
		field   string
	}{
		"negative timeout":     {&kdumgrv1.Options{Timeout: durationpb.New(-time.Second)}, "options.timeout"},
		"timeout over a day":   {&kdumgrv1.Options{Timeout: durationpb.New(24*time.Hour + time.Second)}, "options.timeout"},
		"negative stuck_after": {&kdumgrv1.Options{StuckAfter: durationpb.New(-time.Second)}, "options.stuck_after"},
		"negative max_history": {&kdumgrv1.Options{MaxHistory: new(int32(-1))}, "options.max_history"},
		"long description":     {&kdumgrv1.Options{Description: strings.Repeat("x", 1025)}, "options.description"},
		"unknown enum value":   {&kdumgrv1.Options{Crds: 99}, "options.crds"},
	} {
		t.Run(name, func(t *testing.T) { requireInvalidField(t, Options{test.options}.Check(), test.field) })
	}
}
