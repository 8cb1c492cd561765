package storage

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/klauspost/compress/flate"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// PackedHistory is a compressed CachedHistory. It takes about a tenth of the memory, so that a server can keep one for each
// instance that it monitors.
type PackedHistory []byte

type packedRevision struct {
	Number int
	Secret map[string]any
	// Content is nil for a revision that Status does not read.
	Content *packedContent
}

type packedContent struct {
	Info        release.Info
	Manifest    string
	Hooks       []*release.Hook
	Values      json.RawMessage `json:",omitempty"`
	HelmVersion kdu.HelmVersion
	ApplyMethod kdumgrv1.ApplyMethod
	Chart       ChartInfo
}

// Pack compresses the history.
func (c CachedHistory) Pack() (PackedHistory, error) {
	var revisions []packedRevision
	for _, r := range c.revisions {
		packed := packedRevision{Number: r.Number, Secret: r.secret.Object}
		if content := r.content; content != nil {
			packed.Content = &packedContent{
				content.Info, content.Manifest, content.Hooks, content.Values, content.HelmVersion, content.ApplyMethod, content.ChartInfo(),
			}
		}
		revisions = append(revisions, packed)
	}
	text, err := json.Marshal(revisions)
	if err != nil {
		return nil, err
	}
	return slices.Clone(deflate(text, (*flate.Writer).Close)), nil
}

// Unpack is the inverse of Pack, except that the result has no Size.
func (p PackedHistory) Unpack() (CachedHistory, error) {
	var revisions []packedRevision
	if err := json.NewDecoder(flate.NewReader(bytes.NewReader(p))).Decode(&revisions); err != nil {
		return CachedHistory{}, err
	}
	var cached CachedHistory
	for _, packed := range revisions {
		r := Revision{Number: packed.Number, secret: &kube.Object{Object: packed.Secret}}
		if c := packed.Content; c != nil {
			r.content = &Content{
				Info: c.Info, Manifest: c.Manifest, Hooks: c.Hooks, Values: c.Values,
				HelmVersion: c.HelmVersion, ApplyMethod: c.ApplyMethod, chartInfo: &c.Chart,
			}
		}
		cached.revisions = append(cached.revisions, r)
	}
	return cached, nil
}
