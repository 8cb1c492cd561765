package connector

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Read opens a release that exists, to read its records.
func (c *Cluster) Read(ctx context.Context, target kdu.Target) (*Release, error) {
	r := c.release(target)
	if err := r.Reread(ctx); err != nil {
		return nil, err
	}
	if !r.Exists() {
		return nil, r.errAbsent()
	}
	return r, nil
}

// Revision returns the one of a number or, for 0, the deployed one or else the newest.
func (r *Release) Revision(number int32) (RevisionID, error) {
	if number == 0 {
		return idOf(cmp.Or(r.history.Deployed(), r.history.Newest())), nil
	}
	revision, err := r.revision(number)
	return idOf(revision), err
}

// Describe returns the instance as a revision has it. A record that cannot be read says so in its description.
func (r *Release) Describe(id RevisionID, reveal bool) *kdumgrv1.Instance {
	revision := r.history.Find(int(id.Number))
	content, err := revision.Content()
	if err != nil {
		content = &storage.Content{}
		content.Info.Description = err.Error()
	}
	instance := r.describe(revision, content)
	if !reveal {
		// A manifest that does not parse has no Secret that a description could quote.
		_, _ = r.documents(revision)
		instance.Description = r.masker.Text(instance.GetDescription())
	}
	return instance
}

func (r *Release) allValues(ctx context.Context, revision *storage.Revision, archive []byte) (values.Values, error) {
	content, err := revision.Content()
	if err != nil {
		return nil, err
	}
	job := render.Job{Archive: archive, Previous: render.Previous{Chart: content.Chart, Values: content.Values}}
	text, err := render.AllValues.Do(ctx, r.workshop.pool, r.workshop.call("reading the values"), job)
	if err != nil {
		return nil, err
	}
	return values.FromJSON(text)
}

// Values returns a revision's values as JSON. archive is its chart, if that is kept and req wants all.
func (r *Release) Values(ctx context.Context, id RevisionID, archive []byte, req *kdumgrv1.GetValuesRequest) (string, error) {
	revision := r.history.Find(int(id.Number))
	content, err := revision.Content()
	if err != nil {
		return "", err
	}
	tree, err := values.FromJSON(content.Values)
	if err != nil {
		return "", kdu.Errorf(kdu.ReleaseCorrupt, "the record of revision %d holds no readable values", id.Number)
	}
	if req.GetAll() {
		if tree, err = r.allValues(ctx, revision, archive); err != nil {
			return "", err
		}
	}
	if !req.GetRevealSecrets() {
		if err := r.learnSecrets(ctx, r.client, revision); err != nil {
			return "", err
		}
		tree = r.maskValues(tree)
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(tree)
	return text.String(), err
}

func (r *Release) maskValues(tree values.Values) values.Values {
	sensitive := r.Sensitive()
	return values.Transform(tree, func(at values.Path, leaf any) any {
		text := fmt.Sprint(leaf)
		switch masked := r.masker.Text(text); {
		case leaf != nil && sensitive.Cover(at):
			return kdu.Mask
		case masked != text:
			return masked
		}
		return leaf
	})
}

// learnSecrets notes those of a revision, and the present data of the Secrets that its templates read.
func (r *Release) learnSecrets(ctx context.Context, reader kube.Reader, revision *storage.Revision) error {
	if _, err := r.documents(revision); err != nil {
		return err
	}
	for _, ref := range revision.LookedUpSecrets() {
		secret, err := reader.Get(ctx, ref)
		if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
			return err
		}
		if secret != nil {
			r.masker.AddSecrets([]manifest.Document{{Body: secret}})
		}
	}
	return nil
}

// learnPastSecrets also notes those of the last revisions before it, which a log may still have.
func (r *Release) learnPastSecrets(ctx context.Context, reader kube.Reader, revision *storage.Revision) error {
	const most = 20
	for _, past := range r.history.Revisions[max(0, len(r.history.Revisions)-most):] {
		// One that cannot be read has none to tell.
		_, _ = r.documents(past)
	}
	return r.learnSecrets(ctx, reader, revision)
}

// Listed is a release in a cluster's list.
type Listed struct {
	Instance *kdumgrv1.Instance
	Newest   RevisionID
}

// Releases returns up to limit releases whose targets' keys follow after. Without a namespace,
// credentials that may not look into all look into their own.
func (c *Cluster) Releases(ctx context.Context, within kdu.Target, after string, limit int) ([]Listed, error) {
	histories, err := storage.ListReleases(ctx, c.client, within.Namespace)
	if within.Namespace == "" && kdu.Is(err, kdu.ClusterForbidden) {
		histories, err = storage.ListReleases(ctx, c.client, c.DefaultNamespace())
	}
	if err != nil {
		return nil, err
	}
	listed := make([]Listed, 0, limit)
	group, ctx := errgroup.WithContext(ctx)
	// Each record may take some megabytes while it is decoded.
	group.SetLimit(8)
	for _, history := range histories {
		r := c.release(within)
		r.history = history
		if r.target.Namespace, r.target.Name = history.Release(); r.target.Key() <= after || len(listed) == limit {
			continue
		}
		listed = append(listed, Listed{Newest: idOf(history.Newest())})
		own := &listed[len(listed)-1]
		group.Go(func() error {
			found, err := history.LoadNewest(ctx)
			if own.Instance = r.Describe(own.Newest, false); !found {
				own.Instance.State, own.Instance.Description = kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED, ""
			}
			return err
		})
	}
	return listed, group.Wait()
}
