package render

import (
	"encoding/json"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// AllValues returns a job's earlier values over their chart's defaults. Its archive, if it has one,
// adds those of the subcharts that Chart.yaml does not declare, which a record lacks.
var AllValues = worker.Task[Job, json.RawMessage]{Name: "all values", Run: func(env worker.Env, job Job) (json.RawMessage, error) {
	c, err := &loaded{}, error(nil)
	if job.Archive != nil {
		c, err = load(job.Archive, env.Limits, func(string) {})
	} else {
		c.chart, err = decodeRecorded(job.Previous.Chart)
	}
	if err != nil {
		return nil, err
	}
	job.Previous.Policy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE
	given, err := c.keep(job.Previous)
	if err != nil {
		return nil, err
	}
	if job.Archive != nil {
		if err := chartutil.ProcessDependenciesWithMerge(c.chart, values.Copy(given)); err != nil {
			return nil, misfit(err)
		}
	}
	all, err := chartutil.CoalesceValues(c.chart, given)
	if err != nil {
		return nil, misfit(err)
	}
	return json.Marshal(all)
}}
