package storage

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"slices"

	fastgzip "github.com/klauspost/compress/gzip"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Helm stores a revision as the JSON of release.Release, gzipped and base64-encoded, under the key "release" of a Secret.
// Kubernetes then encodes the Secret's data in base64 a second time.
const (
	// maxSecretBytes is Kubernetes' limit on a Secret's data.
	maxSecretBytes = 1 << 20
	// MaxDescription is the length in bytes to which a revision's description is shortened.
	MaxDescription = 1024
	// reservedBytes is what a new revision leaves free, for the description and the hooks' times that its updates add.
	reservedBytes = 4096
	// maxUnzippedBytes limits the memory that a malicious release Secret can make the server use.
	maxUnzippedBytes = 128 << 20
)

// decodedFields returns pointers to the fields that are decoded, by their JSON names in Helm's release.Release.
func (c *Content) decodedFields() map[string]any {
	return map[string]any{"info": &c.Info, "manifest": &c.Manifest, "hooks": &c.Hooks, applyMethodField: &c.storedApplyMethod}
}

func decode(secret *kube.Object) (*Content, error) {
	data, _, _ := unstructured.NestedString(secret.Object, "data", "release")
	text, err := unzipIfZipped(base64.NewDecoder(base64.StdEncoding, base64.NewDecoder(base64.StdEncoding, bytes.NewBufferString(data))))
	if err != nil {
		return nil, err
	}
	content := &Content{}
	if err := json.NewDecoder(io.LimitReader(text, maxUnzippedBytes)).Decode(&content.stored); err != nil {
		return nil, err
	}
	content.Chart, content.Values = content.stored["chart"], content.stored["config"]
	for name, field := range content.decodedFields() {
		if raw, ok := content.stored[name]; ok {
			if err := json.Unmarshal(raw, field); err != nil {
				return nil, err
			}
		}
	}
	if content.Info.Status == "" || slices.Contains(content.Hooks, nil) {
		return nil, errors.New("the data is not a Helm release")
	}
	return content, nil
}

// unzipIfZipped also accepts plain JSON, as Helm does. A release Secret that was repaired by hand may have that.
func unzipIfZipped(data io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(data)
	// An error here comes again with the first read.
	if start, _ := buffered.Peek(2); string(start) != "\x1f\x8b" {
		return buffered, nil
	}
	return fastgzip.NewReader(buffered)
}

// toSecret returns a copy of the revision's Secret with the current content, or ReleaseTooLarge if the data exceeds limit bytes.
func (r *Revision) toSecret(limit int) (*kube.Object, error) {
	parts, err := r.marshal()
	if err != nil {
		return nil, err
	}
	zipped := zip(parts)
	if base64.StdEncoding.EncodedLen(len(zipped)) > limit {
		zipped = zipBest(parts)
	}
	data := base64.StdEncoding.AppendEncode(nil, zipped)
	if len(data) > limit {
		reserved := maxSecretBytes - limit
		return nil, kdu.Errorf(kdu.ReleaseTooLarge,
			"the release Secret would take %d bytes, and Kubernetes limits a Secret to %d bytes (1 MiB): "+
				"split the chart, or leave out files with .helmignore", len(data)+reserved, maxSecretBytes)
	}
	secret := r.secret.DeepCopy()
	secret.Object["data"] = map[string]any{"release": base64.StdEncoding.EncodeToString(data)}
	if err := unstructured.SetNestedField(secret.Object, r.content.Info.Status.String(), "metadata", "labels", "status"); err != nil {
		return nil, err
	}
	return secret, nil
}

// marshal returns the revision's JSON in three consecutive parts: the chart, the manifest, and the other fields.
func (r *Revision) marshal() ([][]byte, error) {
	content := r.content
	content.Info.Description = kdu.Shorten(content.Info.Description, MaxDescription)
	others := map[string]any{"name": r.secret.GetLabels()["name"], "namespace": r.secret.GetNamespace(), "version": r.Number}
	for name, raw := range content.stored {
		others[name] = raw
	}
	for _, name := range []string{"chart", "manifest", "config", "hooks"} {
		delete(others, name)
	}
	if len(content.Values) > 0 {
		others["config"] = content.Values
	}
	if len(content.Hooks) > 0 {
		others["hooks"] = content.Hooks
	}
	if content.storedApplyMethod != "" {
		others[applyMethodField] = content.storedApplyMethod
	}
	info, err := content.mergedInfo()
	if err != nil {
		return nil, err
	}
	others["info"] = info

	chart, err := content.Chart.MarshalJSON()
	if err != nil {
		return nil, err
	}
	manifest, err := json.Marshal(content.Manifest)
	if err != nil {
		return nil, err
	}
	rest, err := json.Marshal(others)
	if err != nil {
		return nil, err
	}
	// The first part opens the JSON object, so the last part continues it with a comma in place of its own brace.
	rest[0] = ','
	return [][]byte{append([]byte(`{"chart":`), chart...), append([]byte(`,"manifest":`), manifest...), rest}, nil
}

// mergedInfo returns the fields of Info, together with the fields that a newer Helm has added to the stored info.
func (c *Content) mergedInfo() (map[string]json.RawMessage, error) {
	current, err := json.Marshal(c.Info)
	if err != nil {
		return nil, err
	}
	var info map[string]json.RawMessage
	// A new revision has no stored info, and then this leaves the map empty.
	_ = json.Unmarshal(c.stored["info"], &info)
	if err := json.Unmarshal(current, &info); err != nil {
		return nil, err
	}
	return info, nil
}

// ChartInfo is the name and the versions of a revision's chart.
type ChartInfo struct {
	Name       string `json:"name"`
	Version    string `json:"version"`
	AppVersion string `json:"appVersion"`
}

// ChartInfo returns the chart's metadata. Fields that cannot be decoded are empty.
func (c *Content) ChartInfo() ChartInfo {
	if c.chartInfo == nil {
		c.chartInfo = new(decodeChartInfo(c.Chart))
	}
	return *c.chartInfo
}

// decodeChartInfo stops at the metadata. Helm writes that field first, so the chart's files are not parsed.
func decodeChartInfo(chart json.RawMessage) ChartInfo {
	var info ChartInfo
	decoder := json.NewDecoder(bytes.NewReader(chart))
	// Skip the opening brace.
	if _, err := decoder.Token(); err != nil {
		return info
	}
	for decoder.More() {
		if name, _ := decoder.Token(); name == "metadata" {
			_ = decoder.Decode(&info)
			break
		}
		var skipped json.RawMessage
		if err := decoder.Decode(&skipped); err != nil {
			break
		}
	}
	return info
}
