package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// source is a repository to take a chart from.
type source struct {
	address remote.Address
	// title names it in messages.
	title string
	// updated is when somebody last had it read again.
	updated time.Time
}

func (v *View) sourceNamed(ctx context.Context, name string) (source, error) {
	r, err := v.named(ctx, name)
	if err != nil {
		return source{}, err
	}
	address, err := v.addressOf(ctx, r)
	return source{address, fmt.Sprintf("repository %q (%s)", name, r.GetRepository().GetUrl()), r.GetRepository().GetUpdateTime().AsTime()}, err
}

func (v *View) sourceAt(ctx context.Context, address remote.Address) (source, error) {
	address, err := v.authorize(ctx, address)
	return source{address: address, title: "repository " + address.String()}, err
}

// fromRepository gets a chart by its name. If the index in memory does not lead to it, the
// repository is asked for a new one; if that is down, the old one has to do.
func (v *View) fromRepository(ctx context.Context, from source, name string, wish remote.Wish) (found, error) {
	if from.address.IsOCI() {
		return v.fromAddress(ctx, from.address.Below(name), wish)
	}
	began, last := time.Now(), v.indexes.last(from.address)
	if last != nil && last.asked.After(from.updated) && began.Sub(last.asked) < maxIndexAge && (wish.Exact() || last.size > smallIndex) {
		chart, err := v.fromIndex(ctx, from, last, name, wish)
		if !kdu.Is(err, kdu.ChartNotFound) && !kdu.Is(err, kdu.VersionNotFound) && !kdu.Is(err, kdu.DigestMismatch) {
			return chart, err
		}
	}
	current, err := v.indexes.since(ctx, v.Renderer, from.address, began)
	if err == nil {
		return v.fromIndex(ctx, from, current, name, wish)
	}
	if last != nil && kdu.Is(err, kdu.SourceUnreachable) {
		if chart, missed := v.fromIndex(ctx, from, last, name, wish); missed == nil {
			v.warn(fmt.Sprintf("the index that %s had at %s was used: %v", from.title, last.asked.UTC().Format(time.RFC3339), err))
			return chart, nil
		}
	}
	return found{}, err
}

func (v *View) fromIndex(ctx context.Context, from source, x *index, name string, wish remote.Wish) (found, error) {
	entry, err := x.pick(from.title, name, wish)
	if err != nil {
		return found{}, err
	}
	address, err := from.address.Link(entry.URLs[0])
	if err != nil {
		return found{}, kdu.Errorf(kdu.InvalidRepository, "what the index of %s has for %s %s %v", from.title, name, entry.Version, err)
	}
	if address, err = v.authorize(ctx, address); err != nil {
		return found{}, err
	}
	if wish, err = remote.ParseWish(entry.Version, false); err != nil {
		return found{}, err
	}
	offer, err := v.offer(ctx, address, wish)
	if err != nil {
		return found{}, err
	}
	// For a chart in a registry, indexes differ on whether this is the archive's digest or the manifest's.
	if !address.IsOCI() {
		offer.FileName = address.Base()
		if digest, ok := kdu.ParseDigest(entry.Digest); ok {
			offer.Digest = digest
		} else if entry.Digest != "" {
			v.warn(fmt.Sprintf("the index of %s has no SHA-256 digest for %s %s, so the archive was not checked", from.title, name, entry.Version))
		}
	}
	chart, err := v.take(ctx, offer)
	chart.home, chart.picked = from.address, true
	return chart, err
}

// fromAddress gets a chart from a registry, or the archive at a URL.
func (v *View) fromAddress(ctx context.Context, address remote.Address, wish remote.Wish) (found, error) {
	offer, err := v.offer(ctx, address, wish)
	if err != nil {
		return found{}, err
	}
	return v.take(ctx, offer)
}

func (v *View) offer(ctx context.Context, address remote.Address, wish remote.Wish) (remote.Offer, error) {
	if address.IsOCI() {
		return v.client.OfferIn(ctx, address, wish)
	}
	return v.client.OfferAt(address), nil
}

// take downloads an offer's archive, unless the view has it already.
func (v *View) take(ctx context.Context, offer remote.Offer) (chart found, err error) {
	chart = found{home: offer.Address, fileName: offer.FileName, provenance: offer.Provenance}
	if offer.Digest != "" {
		if chart.archive, err = v.kept(ctx, offer.Digest); err == nil {
			return chart, nil
		}
	}
	if chart.archive, err = offer.Archive(ctx); err != nil {
		return found{}, err
	}
	if digest := kdu.DigestOf(chart.archive); offer.Digest != "" && digest != offer.Digest {
		return found{}, kdu.Errorf(kdu.DigestMismatch, "%s has the digest %s, but its repository's index says %s", offer.Address, digest, offer.Digest)
	}
	return chart, nil
}
