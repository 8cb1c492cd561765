package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
)

// readKeys reads a --key-file. Without a file there are no keys, and nothing is sealed.
func readKeys(file string) (seal.Keys, error) {
	if file == "" {
		return seal.Keys{}, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return seal.Keys{}, err
	}
	return seal.Parse(text)
}

func keyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "key", Short: "Print a new key for a server's --key-file", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), seal.NewKey())
			return err
		},
	}
}

func resealCommand() *cobra.Command {
	var f storeFlags
	cmd := &cobra.Command{
		Use:     "reseal",
		Short:   "Seal all stored secrets again with the first key in --key-file, so that the other keys can be removed",
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return setFlagsFromEnv(cmd.Flags()) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.keyFile == "" {
				return errors.New("--key-file is required")
			}
			log := slog.New(slog.NewTextHandler(os.Stderr, nil))
			stores, err := openStores(cmd.Context(), f, log)
			if err != nil {
				return err
			}
			err = reseal(cmd.Context(), stores, log)
			return errors.Join(err, stores.close())
		},
	}
	f.add(cmd.Flags())
	return cmd
}

// reseal seals everything in both stores with the first key. It refuses stores that cannot be the server's:
// the user would go on to remove a key that the server's real stores still need.
func reseal(ctx context.Context, s *stores, log *slog.Logger) error {
	empty, err := s.records.Empty(ctx)
	if err != nil {
		return err
	}
	if empty {
		return errors.New("this store has no records: give the server's --data-dir or --mongo-uri")
	}
	if err := sealKubeconfigs(ctx, s, log); err != nil {
		return err
	}
	if err := s.files.Reseal(ctx); err != nil {
		return err
	}
	if err := s.records.Reseal(ctx); err != nil {
		return err
	}
	if err := s.records.RetireKeys(ctx); err != nil {
		return err
	}
	log.InfoContext(ctx, "everything is sealed with the first key, and the other keys can be removed")
	return nil
}

// sealKubeconfigs seals the kubeconfigs that were stored as plain text, before the server had a key.
func sealKubeconfigs(ctx context.Context, s *stores, log *slog.Logger) error {
	clusters, err := s.records.AllClusters(ctx)
	if err != nil {
		return err
	}
	for _, record := range clusters {
		id := kdu.ClusterID(record.GetCluster().GetId())
		moved, err := s.files.SealKubeconfig(ctx, id, kdu.Digest(record.GetOwnKubeconfigDigest()))
		if kdu.Is(err, kdu.KubeconfigNotFound) {
			return fmt.Errorf("this file store has no kubeconfig for the cluster %q: give the server's --files, or reset that cluster", id)
		}
		if err != nil {
			return err
		}
		if moved {
			log.InfoContext(ctx, "a kubeconfig is now sealed, and no longer at the path where OSM reads it", "cluster", id)
		}
	}
	return nil
}
