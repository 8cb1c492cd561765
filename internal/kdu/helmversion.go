package kdu

// HelmVersion is a major version of Helm, and names the engine that renders a chart. Zero means that none was chosen.
type HelmVersion int32

// The engines.
const (
	Helm3 HelmVersion = 3
	Helm4 HelmVersion = 4
)

// Check returns InvalidArgument for a version that has no engine.
func (v HelmVersion) Check(field string) error {
	if v != 0 && v != Helm3 && v != Helm4 {
		return FieldErrorf(InvalidArgument, field, "is %d, and must be 3 or 4", v)
	}
	return nil
}
