package action

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// keepSecretsWithVolumes is for an undo that is about to delete the items. If a volume that they have or use will stay, it
// leaves the Secrets among them in place too. A database cannot be opened without the password that it was created with.
func (e *executor) keepSecretsWithVolumes(ctx context.Context, items []*apply.Item) error {
	secrets := only(items, func(item *apply.Item) bool {
		return item.Is(kube.Secrets) && item.Live != nil && e.applier.Owner.Owns(item.Live)
	})
	if len(secrets) == 0 {
		return nil
	}
	volumes, err := e.remainingVolumes(ctx, items)
	if kdu.Is(err, kdu.ClusterForbidden) {
		// Keeping a Secret needlessly does less harm than losing it.
		e.release.Reporter.Warn("the release's Secrets stay, because it is unknown whether a volume stays too: " + err.Error())
	} else if err != nil || len(volumes) == 0 {
		return err
	}

	e.result.leaveInPlace(volumes...)
	var names []string
	for _, secret := range secrets {
		e.result.leaveInPlace(secret.Ref)
		names = append(names, secret.String())
	}
	if len(volumes) > 0 {
		e.release.Reporter.Warn(fmt.Sprintf("the undo keeps %s with %s, so that the next attempt finds the passwords that the data "+
			"was made with. To start afresh, delete both the Secrets and the volume claims", kdu.Enumerate(names, ", "), volumes[0]))
	}
	return nil
}

// remainingVolumes returns the bound claims and volumes among the items, and the bound claims that the items' pods use.
func (e *executor) remainingVolumes(ctx context.Context, items []*apply.Item) ([]kube.Ref, error) {
	var volumes []kube.Ref
	usedNames := map[string][]*regexp.Regexp{}
	for _, item := range items {
		if (item.Is(kube.Claims) || item.Is(kube.Volumes)) && item.HoldsData() {
			volumes = append(volumes, item.Ref)
		}
		if names := claimNames(item); len(names) > 0 {
			usedNames[item.Namespace] = append(usedNames[item.Namespace], names...)
		}
	}
	for namespace, names := range usedNames {
		list, err := e.applier.Client.List(ctx, kube.Query{Resource: kube.Claims, Namespace: namespace})
		if err != nil {
			return volumes, err
		}
		for _, claim := range list.Objects {
			phase, _, _ := unstructured.NestedString(claim.Object, "status", "phase")
			used := slices.ContainsFunc(names, func(name *regexp.Regexp) bool { return name.MatchString(claim.GetName()) })
			if used && phase == "Bound" && claim.GetDeletionTimestamp() == nil {
				volumes = append(volumes, kube.Ref{Resource: kube.Claims, Namespace: namespace, Name: claim.GetName()})
			}
		}
	}
	return volumes, nil
}

// claimNames matches the claims that a workload's pods use, and that outlive the workload.
func claimNames(item *apply.Item) (names []*regexp.Regexp) {
	eachText := func(list any, path ...string) (texts []string) {
		entries, _ := list.([]any)
		for _, entry := range entries {
			entry, _ := entry.(map[string]any)
			if text, _, _ := unstructured.NestedString(entry, path...); text != "" {
				texts = append(texts, text)
			}
		}
		return texts
	}
	for _, spec := range item.PodSpecs() {
		for _, name := range eachText(spec["volumes"], "persistentVolumeClaim", "claimName") {
			names = append(names, regexp.MustCompile("^"+regexp.QuoteMeta(name)+"$"))
		}
	}
	whenDeleted, _, _ := unstructured.NestedString(item.Body.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
	if item.Is(kube.StatefulSets) && whenDeleted != "Delete" {
		templates, _, _ := unstructured.NestedFieldNoCopy(item.Body.Object, "spec", "volumeClaimTemplates")
		for _, name := range eachText(templates, "metadata", "name") {
			names = append(names, regexp.MustCompile("^"+regexp.QuoteMeta(name+"-"+item.Name)+`-\d+$`))
		}
	}
	return names
}
