package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/store"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
)

// storeFlags say where the server's state is.
type storeFlags struct {
	dataDir, mongoURI, files, keyFile string
	share                             bool
}

func (f *storeFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.dataDir, "data-dir", "", "the `directory` of the embedded store and its files (default $XDG_DATA_HOME/kdumgr, or ~/.local/share/kdumgr)")
	flags.StringVar(&f.mongoURI, "mongo-uri", "", "keep records in this MongoDB; the `URI`'s path names the database (default database kdumgr)")
	flags.StringVar(&f.files, "files", "", "the shared file store: a directory, or a mongodb:// URI for GridFS (default beside the records)")
	flags.StringVar(&f.keyFile, "key-file", "", "seal stored secrets with the first key in this `file`")
	flags.BoolVar(&f.share, "share-kubeconfigs", false, "with a key, also write kubeconfigs plain where OSM reads them")
}

// stores is the record store and the file store, and all that was opened for them.
type stores struct {
	records *store.Store
	files   *fsync.Store
	closers []func() error
}

// openStores returns what it has opened even with an error, for the caller to close.
func openStores(ctx context.Context, s storeFlags, log *slog.Logger) (*stores, error) {
	opened := &stores{}
	keys, err := readKeys(s.keyFile)
	if err != nil {
		return opened, fmt.Errorf("--key-file: %w", err)
	}
	if s.mongoURI != "" {
		db, err := opened.connect(ctx, s.mongoURI, "kdumgr")
		if err == nil {
			opened.records, err = store.OpenMongo(ctx, db)
		}
		if err != nil {
			return opened, fmt.Errorf("--mongo-uri: %w", err)
		}
		log.InfoContext(ctx, "records are in MongoDB", "database", db.Name())
		opened.files = fsync.OpenGridFS(db)
	} else {
		dir, err := dataDir(s.dataDir)
		if err == nil {
			opened.records, err = store.OpenBolt(filepath.Join(dir, "kdumgr.db"))
		}
		if err != nil {
			return opened, fmt.Errorf("--data-dir: %w", err)
		}
		log.InfoContext(ctx, "records are in the embedded store", "directory", dir)
		s.files = cmp.Or(s.files, filepath.Join(dir, "files"))
	}
	opened.closers = append(opened.closers, opened.records.Close)
	if s.files != "" {
		if err := opened.openFiles(ctx, s.files); err != nil {
			return opened, fmt.Errorf("--files: %w", err)
		}
	}
	opened.closers = append(opened.closers, opened.files.Close)
	opened.files.UseKeys(keys, s.share)
	return opened, opened.records.UseKeys(ctx, keys)
}

func (o *stores) openFiles(ctx context.Context, place string) (err error) {
	if !strings.Contains(place, "://") {
		o.files, err = fsync.OpenDir(place)
		return err
	}
	// "files" is the database that OSM uses.
	db, err := o.connect(ctx, place, "files")
	if err == nil {
		o.files = fsync.OpenGridFS(db)
	}
	return err
}

func (o *stores) connect(ctx context.Context, uri, defaultName string) (*mongo.Database, error) {
	db, err := mongodb.Connect(ctx, uri, defaultName)
	if err == nil {
		o.closers = append(o.closers, func() error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			// This fails only to say goodbye to a MongoDB that is down.
			_ = db.Client().Disconnect(ctx)
			return nil
		})
	}
	return db, err
}

func (o *stores) close() error {
	var errs []error
	for _, closer := range slices.Backward(o.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

func dataDir(given string) (string, error) {
	if given != "" {
		return given, nil
	}
	if base := os.Getenv("XDG_DATA_HOME"); base != "" {
		return filepath.Join(base, "kdumgr"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share", "kdumgr"), err
}
