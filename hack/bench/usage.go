package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// serverAndWorkers returns the processes of a server and of its render workers.
func serverAndWorkers(server *sandbox.Server) (procs []procfs.Proc) {
	for _, proc := range must(procfs.AllProcs()) {
		if stat, err := proc.Stat(); err == nil && (proc.PID == server.PID() || stat.PPID == server.PID()) {
			procs = append(procs, proc)
		}
	}
	return procs
}

// memory returns the proportional set size of a server and its workers, in MiB.
func memory(server *sandbox.Server) (sum float64) {
	for _, proc := range serverAndWorkers(server) {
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
		case <-time.After(100 * time.Millisecond):
			peak = max(peak, memory(server))
		}
	}
}

var heapAlloc = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)

// heap returns the MiB that a server's live objects take. It reads them from the text of a heap profile, whose totals
// date from just after the collection. A scrape of the metrics would count the garbage from writing that profile too.
func (e *env) heap(server *sandbox.Server) float64 {
	var page string
	// Buffers in pools outlive one collection.
	for range 2 {
		var err error
		_, page, err = server.Monitor(e.ctx, "/debug/pprof/heap?gc=1&debug=1")
		check(err)
	}
	match := heapAlloc.FindStringSubmatch(page)
	expect(match != nil, "the heap profile has no HeapAlloc")
	return must(strconv.ParseFloat(match[1], 64)) / (1 << 20)
}

// programs are the columns of processor time. The last column adds up the controller manager, the scheduler and kwok.
var programs = [...]string{"Server", "Workers", "MongoDB", "API server", "etcd", "Controllers"}

// usage is the seconds of processor time of each of the programs.
type usage [len(programs)]float64

// processorTime returns what a server's sandbox has used so far.
func processorTime(server *sandbox.Server) (sum usage) {
	columns := map[string]int{"mongod": 2, "kube-apiserver": 3, "etcd": 4, "kube-controller": 5, "kube-scheduler": 5, "kwok": 5}
	group := must(must(procfs.NewProc(server.PID())).Stat()).PGRP
	for _, proc := range must(procfs.AllProcs()) {
		stat, err := proc.Stat()
		if err != nil || stat.PGRP != group {
			continue
		}
		column, known := columns[stat.Comm]
		switch {
		case stat.PID == server.PID():
			sum[0] += stat.CPUTime()
			// This is the time of the workers that have exited, in hundredths of a second.
			sum[1] += float64(stat.CUTime+stat.CSTime) / 100
		case stat.PPID == server.PID():
			sum[1] += stat.CPUTime()
		case known:
			sum[column] += stat.CPUTime()
		}
	}
	return sum
}

// add adds the processor time that is used while work runs.
func (u *usage) add(server *sandbox.Server, work func()) {
	before := processorTime(server)
	work()
	for i, after := range processorTime(server) {
		u[i] += after - before[i]
	}
}

// each returns a cell for each program, with its mean time per call in ms.
func (u *usage) each(calls int) string {
	var cells []string
	for _, seconds := range u {
		cells = append(cells, fmt.Sprintf("%.0f", seconds*1000/float64(calls)))
	}
	return strings.Join(cells, " | ")
}

// saveProfile does nothing without --profiles.
func (e *env) saveProfile(server *sandbox.Server, name, path string) {
	if e.profiles != "" {
		_, body, err := server.Monitor(e.ctx, "/debug/pprof/"+path)
		check(errors.Join(err, os.WriteFile(filepath.Join(e.profiles, name+".pprof"), []byte(body), 0o644)))
	}
}
