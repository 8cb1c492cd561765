package main

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"github.com/kdumgr/kdumgr/internal/sandbox"
)

// family returns a server's process and its workers'.
func family(server *sandbox.Server) (procs []procfs.Proc) {
	for _, proc := range must(procfs.AllProcs()) {
		if stat, err := proc.Stat(); err == nil && (proc.PID == server.PID() || stat.PPID == server.PID()) {
			procs = append(procs, proc)
		}
	}
	return procs
}

// memory returns the proportional set size of a server and its workers, in MiB.
func memory(server *sandbox.Server) (sum float64) {
	for _, proc := range family(server) {
		// A worker may just have ended.
		if usage, err := proc.ProcSMapsRollup(); err == nil {
			sum += float64(usage.Pss) / (1 << 20)
		}
	}
	return sum
}

// peakMemory samples memory while work runs.
func peakMemory(server *sandbox.Server, work func()) (peak float64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-done:
			return max(peak, memory(server))
		case <-time.After(250 * time.Millisecond):
			peak = max(peak, memory(server))
		}
	}
}

// processorTime returns the seconds that each of the sandbox's programs has run for, by its name.
func processorTime(server *sandbox.Server) map[string]float64 {
	times, group := map[string]float64{}, must(must(procfs.NewProc(server.PID())).Stat()).PGRP
	for _, proc := range must(procfs.AllProcs()) {
		if stat, err := proc.Stat(); err == nil && stat.PGRP == group {
			if stat.PPID == server.PID() {
				stat.Comm = "kdumgr's workers"
			}
			times[stat.Comm] += stat.CPUTime()
		}
	}
	return times
}

// saveProfile does nothing without --profiles.
func (l *lab) saveProfile(server *sandbox.Server, name, path string) {
	if l.profiles != "" {
		_, body, err := server.Monitor(l.ctx, "/debug/pprof/"+path)
		check(errors.Join(err, os.MkdirAll(l.profiles, 0o755), os.WriteFile(filepath.Join(l.profiles, name+".pprof"), []byte(body), 0o644)))
	}
}
