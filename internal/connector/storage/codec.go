package storage

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"

	fastgzip "github.com/klauspost/compress/gzip"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// A record is JSON, in gzip, in base64, as the data of a Secret.
const (
	// maxSize is Kubernetes' limit on a Secret's data.
	maxSize = 1 << 20
	// MaxDescription is the longest description that is written to a record.
	MaxDescription = 1024
	// room is what a new record leaves for the description and hook times of its later updates.
	room = 4096
	// maxUnpacked bounds what a hostile record can make the server hold.
	maxUnpacked = 128 << 20
)

// fields are those of Helm's release.Release that are decoded.
func (c *Content) fields() map[string]any {
	return map[string]any{"info": &c.Info, "manifest": &c.Manifest, "hooks": &c.Hooks}
}

func decode(secret *kube.Object) (*Content, error) {
	data, _, _ := unstructured.NestedString(secret.Object, "data", "release")
	zipped := base64.NewDecoder(base64.StdEncoding, base64.NewDecoder(base64.StdEncoding, bytes.NewBufferString(data)))
	text, err := fastgzip.NewReader(zipped)
	if err != nil {
		return nil, err
	}
	content := &Content{}
	if err := json.NewDecoder(io.LimitReader(text, maxUnpacked)).Decode(&content.stored); err != nil {
		return nil, err
	}
	content.Chart, content.Values = content.stored["chart"], content.stored["config"]
	for name, field := range content.fields() {
		if raw, ok := content.stored[name]; ok {
			if err := json.Unmarshal(raw, field); err != nil {
				return nil, err
			}
		}
	}
	if content.Info.Status == "" || slices.Contains(content.Hooks, nil) {
		return nil, errors.New("it is not a Helm release")
	}
	return content, nil
}

// encode returns the revision's Secret with its content as it is now, in at most limit bytes.
func (r *Revision) encode(limit int) (*kube.Object, error) {
	parts, err := r.marshal()
	if err != nil {
		return nil, err
	}
	zipped := zip(parts)
	if base64.StdEncoding.EncodedLen(len(zipped)) > limit {
		zipped = zipTightly(parts)
	}
	packed := base64.StdEncoding.AppendEncode(nil, zipped)
	if len(packed) > limit {
		return nil, kdu.Errorf(kdu.ReleaseTooLarge,
			"the release's record would take %d bytes, and the limit of the Secret that holds it is %d bytes (1 MiB): "+
				"split the chart, or leave out files with .helmignore", len(packed)+maxSize-limit, maxSize)
	}
	secret := r.secret.DeepCopy()
	secret.Object["data"] = map[string]any{"release": base64.StdEncoding.EncodeToString(packed)}
	err = unstructured.SetNestedField(secret.Object, r.content.Info.Status.String(), "metadata", "labels", "status")
	return secret, err
}

// marshal returns the record's JSON in three parts: the chart, the manifest, and the rest.
func (r *Revision) marshal() ([][]byte, error) {
	content := r.content
	content.Info.Description = kdu.Shorten(content.Info.Description, MaxDescription)
	record := map[string]any{"name": r.secret.GetLabels()["name"], "namespace": r.secret.GetNamespace(), "version": r.Number}
	for name, raw := range content.stored {
		record[name] = raw
	}
	maps.Copy(record, content.fields())
	delete(record, "chart")
	delete(record, "manifest")
	record["config"] = content.Values
	if len(content.Values) == 0 {
		delete(record, "config")
	}
	if len(content.Hooks) == 0 {
		delete(record, "hooks")
	}

	// Decoding both into one map lays our info over what a newer Helm may have added to it.
	ours, err := json.Marshal(content.Info)
	if err != nil {
		return nil, err
	}
	var info map[string]json.RawMessage
	_ = json.Unmarshal(content.stored["info"], &info)
	if err := json.Unmarshal(ours, &info); err != nil {
		return nil, err
	}
	record["info"] = info
	manifest, err1 := json.Marshal(content.Manifest)
	rest, err2 := json.Marshal(record)
	chart, err3 := content.Chart.MarshalJSON()
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	rest[0] = ','
	return [][]byte{append([]byte(`{"chart":`), chart...), append([]byte(`,"manifest":`), manifest...), rest}, nil
}

// ChartInfo is what a record says of its chart.
type ChartInfo struct {
	Name       string `json:"name"`
	Version    string `json:"version"`
	AppVersion string `json:"appVersion"`
}

// ChartInfo returns what can be read of the chart's metadata.
func (c *Content) ChartInfo() ChartInfo {
	if c.chartInfo == nil {
		c.chartInfo = &ChartInfo{}
		// Helm writes the metadata first, and the files after it need not be read.
		fields := json.NewDecoder(bytes.NewReader(c.Chart))
		for _, err := fields.Token(); err == nil && fields.More(); err = fields.Decode(&json.RawMessage{}) {
			if name, _ := fields.Token(); name == "metadata" {
				_ = fields.Decode(c.chartInfo)
				break
			}
		}
	}
	return *c.chartInfo
}
