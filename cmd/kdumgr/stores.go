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
	shareKubeconfigs                  bool
}

func (f *storeFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.dataDir, "data-dir", "",
		"the `directory` of the embedded store and its files (default $XDG_DATA_HOME/kdumgr, or ~/.local/share/kdumgr)")
	flags.StringVar(&f.mongoURI, "mongo-uri", "",
		"keep records in this MongoDB; the `URI`'s path names the database (default database kdumgr)")
	flags.StringVar(&f.files, "files", "", "the shared file store: a directory, or a mongodb:// URI for GridFS (default beside the records)")
	flags.StringVar(&f.keyFile, "key-file", "", "seal (encrypt) stored secrets with the first key in this `file`")
	flags.BoolVar(&f.shareKubeconfigs, "share-kubeconfigs", false,
		"with --key-file, also write kubeconfigs as plain text where OSM reads them")
}

// stores has the record store and the file store.
type stores struct {
	records *store.Store
	files   *fsync.Store
	// closers close the stores and their connections. They are in the order of opening.
	closers []func() error
}

// openStores opens both stores. After an error, nothing is left open.
func openStores(ctx context.Context, f storeFlags, log *slog.Logger) (*stores, error) {
	s := &stores{}
	if err := s.open(ctx, f, log); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *stores) open(ctx context.Context, f storeFlags, log *slog.Logger) error {
	keys, err := readKeys(f.keyFile)
	if err != nil {
		return fmt.Errorf("--key-file: %w", err)
	}
	// Without --files, the files are beside the records: in GridFS of the same database, or in the data directory.
	filesLocation := f.files
	if f.mongoURI != "" {
		if err := s.openMongo(ctx, f.mongoURI, log); err != nil {
			return fmt.Errorf("--mongo-uri: %w", err)
		}
	} else {
		dir, err := s.openBolt(ctx, f.dataDir, log)
		if err != nil {
			return fmt.Errorf("--data-dir: %w", err)
		}
		filesLocation = cmp.Or(f.files, filepath.Join(dir, "files"))
	}
	s.closers = append(s.closers, s.records.Close)

	if filesLocation != "" {
		s.files, err = s.openFiles(ctx, filesLocation, log)
		if err != nil {
			return fmt.Errorf("--files: %w", err)
		}
	}
	s.closers = append(s.closers, s.files.Close)
	s.files.UseKeys(keys, f.shareKubeconfigs)
	return s.records.UseKeys(ctx, keys)
}

// openMongo sets both stores to one database.
func (s *stores) openMongo(ctx context.Context, uri string, log *slog.Logger) error {
	db, err := s.connect(ctx, uri, "kdumgr", log)
	if err != nil {
		return err
	}
	s.records, err = store.OpenMongo(ctx, db)
	if err != nil {
		return err
	}
	s.files = fsync.OpenGridFS(db)
	log.InfoContext(ctx, "records are in MongoDB", "database", db.Name())
	return nil
}

// openBolt sets the record store to the embedded store, and returns its directory.
func (s *stores) openBolt(ctx context.Context, dataDirFlag string, log *slog.Logger) (string, error) {
	dir, err := dataDir(dataDirFlag)
	if err != nil {
		return "", err
	}
	s.records, err = store.OpenBolt(filepath.Join(dir, "kdumgr.db"))
	if err != nil {
		return "", err
	}
	log.InfoContext(ctx, "records are in the embedded store", "directory", dir)
	return dir, nil
}

// openFiles opens the file store in a directory, or at a MongoDB URI.
func (s *stores) openFiles(ctx context.Context, location string, log *slog.Logger) (*fsync.Store, error) {
	if !strings.Contains(location, "://") {
		return fsync.OpenDir(location)
	}
	// "files" is the database that OSM uses.
	db, err := s.connect(ctx, location, "files", log)
	if err != nil {
		return nil, err
	}
	return fsync.OpenGridFS(db), nil
}

// connect opens a connection to MongoDB, which s.close closes.
func (s *stores) connect(ctx context.Context, uri, defaultDatabase string, log *slog.Logger) (*mongo.Database, error) {
	db, err := mongodb.Connect(ctx, uri, defaultDatabase)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		// Disconnect fails only if MongoDB is down, which is no reason to report a failed shutdown.
		_ = db.Client().Disconnect(ctx)
		return nil
	})
	mongodb.WarnIfUnsupported(ctx, db, log)
	return db, nil
}

// checkRoom returns an error if the disk of either store is full.
func (s *stores) checkRoom() error {
	if err := s.records.CheckRoom(); err != nil {
		return err
	}
	return s.files.CheckRoom()
}

func (s *stores) close() error {
	var errs []error
	for _, closer := range slices.Backward(s.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

// dataDir returns the value of --data-dir, or its default.
func dataDir(flag string) (string, error) {
	if flag != "" {
		return flag, nil
	}
	if base := os.Getenv("XDG_DATA_HOME"); base != "" {
		return filepath.Join(base, "kdumgr"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(home, ".local", "share", "kdumgr"), nil
}
