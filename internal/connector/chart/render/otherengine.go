package render

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// adviceOnEngine returns a sentence to add to a render's error if the job succeeds with the other Helm's engine, and else "".
// took is how long the failed render ran. An archive can be read only once, so a chart that is too large for the worker's
// cache gets no advice.
func adviceOnEngine(env worker.Env, job Job, failure error, took time.Duration) string {
	dependsOnEngine := kdu.Is(failure, kdu.TemplateError) || kdu.Is(failure, kdu.SchemaViolation)
	// After a slow render, a second one could exceed the time limit, whose error would hide the cause.
	if !dependsOnEngine || job.SkipAdvice || took > env.Limits.RenderTime.Max/10 {
		return ""
	}
	used, other := kdu.Helm3, kdu.Helm4
	if job.helmVersion() == kdu.Helm4 {
		used, other = other, used
	}
	job.Request.M = proto.CloneOf(job.Request.M)
	job.Request.M.HelmVersion = int32(other)
	if run(env, job, &Output{}) != nil {
		return ""
	}
	field := "helm_version"
	if job.ForStorage {
		field = "options.helm_version"
	}
	return fmt.Sprintf(". It was rendered as by Helm %d, and needs Helm %d: set %s to %d", used, other, field, other)
}
