package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
)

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
		Use: "reseal", Short: "Seal all that a server has stored with its first key, so that the others can go", Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return readVariables(cmd.Flags()) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.keyFile == "" {
				return errors.New("--key-file is required")
			}
			log := slog.New(slog.NewTextHandler(os.Stderr, nil))
			opened, err := openStores(cmd.Context(), f, log)
			if err == nil {
				err = opened.reseal(cmd.Context(), log)
			}
			if err == nil {
				log.Info("all is sealed with the first key, and the others can go")
			}
			return errors.Join(err, opened.close())
		},
	}
	f.add(cmd.Flags())
	return cmd
}

// reseal refuses stores that cannot be the server's, as it would free a key that the real ones still need.
func (o *stores) reseal(ctx context.Context, log *slog.Logger) error {
	if empty, err := o.records.Empty(ctx); empty || err != nil {
		return cmp.Or(err, errors.New("this store has no records: give the server's --data-dir or --mongo-uri"))
	}
	clusters, err := o.records.AllClusters(ctx)
	for _, record := range clusters {
		id := kdu.ClusterID(record.GetCluster().GetId())
		switch moved, err := o.files.SealKubeconfig(ctx, id, kdu.Digest(record.GetOwnKubeconfigDigest())); {
		case kdu.Is(err, kdu.KubeconfigNotFound):
			return fmt.Errorf("this file store has no kubeconfig of the cluster %q: give the server's --files, or reset that cluster", id)
		case err != nil:
			return err
		case moved:
			log.InfoContext(ctx, "a kubeconfig is sealed, and no longer at OSM's path", "cluster", id)
		}
	}
	if err := cmp.Or(err, o.files.Reseal(ctx), o.records.Reseal(ctx)); err != nil {
		return err
	}
	return o.records.RetireKeys(ctx)
}
