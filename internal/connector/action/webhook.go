package action

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// deleteBlockingWebhooks deletes the release's webhook configurations early if one of their webhooks cannot be called, and is in
// the way of the release's own Secret or of a pre-delete hook. A webhook that works stays until the hooks have run, because they may
// need it.
func (u *UninstallPlan) deleteBlockingWebhooks(ctx context.Context) error {
	if !slices.ContainsFunc(u.items, (*apply.Item).ConfiguresAdmission) {
		return nil
	}
	items, err := u.itemsToDelete()
	if err != nil {
		return err
	}
	configurations := only(items, (*apply.Item).ConfiguresAdmission)
	for _, refusal := range u.tryFirstWrites(ctx) {
		if slices.ContainsFunc(configurations, func(item *apply.Item) bool { return failedToCall(item, refusal) }) {
			u.release.Reporter.Warn("the release's webhook configurations were deleted before the pre-delete hooks: " + refusal.Error())
			return u.applier.Delete(ctx, configurations)
		}
	}
	return nil
}

// tryFirstWrites sends the writes that come before any deletion as dry runs, once each, and returns their errors.
func (u *UninstallPlan) tryFirstWrites(ctx context.Context) []error {
	client := u.applier.Client.GivingUp(func(error, time.Duration) bool { return true })
	dryRun := kube.WriteOptions{DryRun: true}
	_, err := client.Patch(ctx, u.newest.Ref(), types.MergePatchType, []byte("{}"), dryRun)
	errs := []error{err}
	// The hooks' own step reports a hook that does not parse.
	hookItems, _ := u.hookItems(u.content, helmrelease.HookPreDelete)
	for _, item := range hookItems {
		_, err := client.Create(ctx, item.Ref, item.Body, dryRun)
		errs = append(errs, err)
	}
	return errs
}

// failedToCall reports whether an error says that one of a configuration's webhooks could not be called.
func failedToCall(configuration *apply.Item, err error) bool {
	webhooks, _, _ := unstructured.NestedSlice(configuration.Body.Object, "webhooks")
	return kube.IsWebhookFailure(err) && slices.ContainsFunc(webhooks, func(webhook any) bool {
		fields, _ := webhook.(map[string]any)
		return strings.Contains(err.Error(), fmt.Sprintf("webhook %q", fields["name"]))
	})
}
