package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ErrStale means that a record has been written since it was read.
var ErrStale = errors.New("the record has changed")

// ErrNoFleet returns the FleetNotFound error for a name.
func ErrNoFleet(name string) error {
	return kdu.Errorf(kdu.FleetNotFound, "there is no fleet %q", name)
}

// Fleet returns a fleet's record, or FleetNotFound.
func (s *Store) Fleet(ctx context.Context, name string) (*recordv1.Fleet, error) {
	return get[recordv1.Fleet](ctx, s, fleets, name, ErrNoFleet(name))
}

// UpdateFleet stores the record and the events that change returns, and raises the record's version. change gets the stored record,
// or nil, and returns nil to write nothing. If another write comes first, change is called again.
func (s *Store) UpdateFleet(ctx context.Context, name string, change func(*recordv1.Fleet) (*recordv1.Fleet, []*recordv1.Event, error)) error {
	return s.update(ctx, fleets, name, func(stored document) (*document, error) {
		var current *recordv1.Fleet
		if stored.exists() {
			current = &recordv1.Fleet{}
			// What a newer server has added may forbid what this one would decide.
			if err := s.decodeInto(current, stored, refusingUnknown); err != nil {
				return nil, kdu.Errorf(kdu.StoreUnavailable, "this server cannot read all of fleet %q: ask a newer kdumgr (%v)", name, err)
			}
		}
		rec, reported, err := change(current)
		if err != nil || rec == nil {
			return nil, err
		}
		rec.Version = current.GetVersion() + 1
		doc, err := s.encode(name, tags{}.enum("state", rec.GetFleet().GetState()), rec)
		if err != nil {
			return nil, err
		}
		return doc, doc.addEvents(reported)
	})
}

// DeleteFleet deletes a fleet's record, unless that is of a later fleet with the same name.
func (s *Store) DeleteFleet(ctx context.Context, name, uid string) error {
	return s.update(ctx, fleets, name, func(stored document) (*document, error) {
		if !stored.exists() {
			return nil, nil
		}
		rec, err := decode[recordv1.Fleet](s, stored)
		if err != nil || rec.GetUid() != uid {
			return nil, err
		}
		return tombstone(name), nil
	})
}

// Fleets lists the fleets in a state, or all fleets. Page.After is a fleet's name.
func (s *Store) Fleets(ctx context.Context, state kdumgrv1.FleetState, page Page) ([]*recordv1.Fleet, error) {
	return find[recordv1.Fleet](ctx, s, fleets, query{Page: page, Tags: tags{}.enum("state", state)})
}

// FleetNames returns the name of every fleet.
func (s *Store) FleetNames(ctx context.Context) ([]string, error) { return s.allKeys(ctx, fleets, nil) }

// PutFleetSpec stores a spec, whose key must be a UUID of version 7.
func (s *Store) PutFleetSpec(ctx context.Context, rec *recordv1.FleetSpec) error {
	return s.put(ctx, fleetSpecs, rec.GetKey(), fleetTags(rec.GetFleetUid()), rec)
}

func fleetTags(uid string) tags { return tags{}.text("fleet", uid) }

// FleetSpec returns a spec. It returns ErrStale if there is none, because the fleet that named it must then have changed.
func (s *Store) FleetSpec(ctx context.Context, key string) (*recordv1.FleetSpec, error) {
	return get[recordv1.FleetSpec](ctx, s, fleetSpecs, key, ErrStale)
}

// DeleteFleetSpecs deletes all of a fleet's specs.
func (s *Store) DeleteFleetSpecs(ctx context.Context, uid string) error {
	return s.deleteAll(ctx, fleetSpecs, fleetTags(uid))
}

// unusedSpecAge is far longer than the time between storing a spec and storing the revision that names it.
const unusedSpecAge = time.Hour

// SweepFleetSpecs deletes the specs that no kept revision names.
func (s *Store) SweepFleetSpecs(ctx context.Context) error {
	keys, err := s.allKeys(ctx, fleetSpecs, nil)
	if err != nil {
		return err
	}
	recent := firstIDAt(time.Now().Add(-unusedSpecAge))
	keys = slices.DeleteFunc(keys, func(key string) bool { return key > recent })
	for doc, err := range s.allDocuments(ctx, fleets, query{}) {
		if err != nil {
			return err
		}
		rec, err := decode[recordv1.Fleet](s, doc)
		if err != nil {
			return err
		}
		for _, revision := range rec.GetRevisions() {
			keys = slices.DeleteFunc(keys, func(key string) bool { return key == revision.GetSpecKey() || key == revision.GetContentKey() })
		}
	}
	for _, key := range keys {
		if err := s.delete(ctx, fleetSpecs, key); err != nil {
			return err
		}
	}
	return nil
}

func siteKey(uid string, id kdu.ClusterID) string { return uid + "/" + string(id) }

// Sites returns the records of a fleet's sites.
func (s *Store) Sites(ctx context.Context, uid string) ([]*recordv1.Site, error) {
	return findAll[recordv1.Site](ctx, s, sites, query{Tags: fleetTags(uid)})
}

// SwapSite stores a site's record with its version raised. It returns ErrStale unless the stored record has the version of rec.
func (s *Store) SwapSite(ctx context.Context, rec *recordv1.Site) error {
	key, version := siteKey(rec.GetFleetUid(), kdu.ClusterID(rec.GetClusterId())), rec.GetVersion()
	return s.update(ctx, sites, key, func(stored document) (*document, error) {
		current := &recordv1.Site{}
		if stored.exists() {
			if err := s.decodeInto(current, stored, ignoringUnknown); err != nil {
				return nil, err
			}
		}
		if current.GetVersion() != version {
			return nil, ErrStale
		}
		rec.Version = version + 1
		return s.encode(key, fleetTags(rec.GetFleetUid()), rec)
	})
}

// DeleteSite deletes a site's record, if there is one.
func (s *Store) DeleteSite(ctx context.Context, uid string, id kdu.ClusterID) error {
	return s.delete(ctx, sites, siteKey(uid, id))
}

// DeleteSites deletes the records of all of a fleet's sites.
func (s *Store) DeleteSites(ctx context.Context, uid string) error {
	return s.deleteAll(ctx, sites, fleetTags(uid))
}
