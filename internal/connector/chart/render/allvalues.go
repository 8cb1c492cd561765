package render

import (
	"encoding/json"

	"github.com/kdumgr/kdumgr/internal/connector/chart/engine"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// AllValues returns a job's previous values merged with their chart's defaults. If the job has an archive,
// the result also has the defaults of subcharts that Chart.yaml does not declare. A revision does not store those.
var AllValues = worker.Task[Job, json.RawMessage]{Name: "all values", Run: allValues}

func allValues(env worker.Env, job Job) (json.RawMessage, error) {
	c := &loadedChart{engine: engine.For(job.Previous.HelmVersion)}
	var err error
	if job.Archive != nil {
		c.chart, err = loadArchive(job.Archive, env.Limits, c.engine, func(string) {})
	} else {
		c.chart, err = decodeStoredChart(job.Previous.Chart)
	}
	if err != nil {
		return nil, err
	}
	job.Previous.Policy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE
	userValues, err := c.applyValuesPolicy(job.Previous)
	if err != nil {
		return nil, err
	}
	if job.Archive != nil {
		if err := c.engine.ProcessDependencies(c.chart, values.Copy(userValues)); err != nil {
			return nil, valuesError(err)
		}
	}
	all, err := c.engine.Coalesce(c.chart, userValues)
	if err != nil {
		return nil, valuesError(err)
	}
	return json.Marshal(all)
}
