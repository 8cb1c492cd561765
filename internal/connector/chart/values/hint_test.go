package values

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFirstJSONValue(t *testing.T) {
	for text, want := range map[string]string{
		`networks=[{"name":"n3"},{"name":"n6"}]`: `[{"name":"n3"},{"name":"n6"}]`,
		`a=1,limits={"cpu": 1},b=2`:              `{"cpu": 1}`,
		`names={a,b}`:                            "",
		`numbers={1,2}`:                          "",
		`address=[2001:db8::1]`:                  "",
		`prefix=[1]-x`:                           "",
		`list[0]=a`:                              "",
	} {
		require.Equal(t, want, firstJSONValue(text), text)
	}
}
