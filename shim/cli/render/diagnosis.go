package render

import (
	"cmp"
	"fmt"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/shim/status"
)

// Diagnosis is the output of oomshim doctor. A nil field does not apply.
type Diagnosis struct {
	Enforcement          *status.Enforcement  `json:"enforcement"` // nil if run would refuse
	Available            []status.Enforcement `json:"available"`
	CgroupVersion        *int                 `json:"cgroup_version"`
	Cgroup               *string              `json:"cgroup"`
	Unit                 *string              `json:"unit"`
	NewScope             bool                 `json:"new_scope"`
	InheritedLimitBytes  *limits.Size         `json:"inherited_limit_bytes"`
	CgroupErr            *string              `json:"obstacle"`
	Advice               []string             `json:"advice"`
	OOMGroup             *bool                `json:"oom_group"`
	RealTimePriority     bool                 `json:"real_time_priority"`
	FreeGraceMemoryBytes *limits.Size         `json:"free_grace_memory_bytes"`
	// MeasuresUnlimited is set if run would refuse a limit, but sample a task that has none.
	MeasuresUnlimited bool `json:"-"`
}

// FormatDiagnosis returns d as text.
func FormatDiagnosis(d Diagnosis) string {
	var r renderer
	writeField := func(label, value string) { r.writeLine(span{plain, padRight(label, 17) + value}) }
	if d.Cgroup != nil {
		writeField("cgroup", fmt.Sprintf("%s (v%d)", *d.Cgroup, *d.CgroupVersion))
	}
	if d.Unit != nil {
		writeField("systemd unit", *d.Unit)
	}
	inheritedLimit := cmp.Or(d.InheritedLimitBytes, new(limits.Unlimited)).String()
	writeField("inherited limit", inheritedLimit)
	switch {
	case d.CgroupErr != nil:
		writeField("own cgroup", "no: "+*d.CgroupErr)
	case d.NewScope:
		writeField("own cgroup", "yes, in a new systemd scope")
	default:
		writeField("own cgroup", "yes")
	}
	if d.OOMGroup != nil {
		writeField("memory.oom.group", selectText(*d.OOMGroup, "set: an OOM kill there also kills oomshim", "not set"))
	}
	writeField("real-time", selectText(d.RealTimePriority, "available", "not available: on a busy CPU, a fast leak may be detected late"))
	if d.FreeGraceMemoryBytes != nil {
		writeField("grace memory", d.FreeGraceMemoryBytes.String()+" free")
	}
	switch {
	case d.MeasuresUnlimited:
		writeField("oomshim run", "would refuse a limit, and use sampled for --memory unlimited")
	case d.Enforcement == nil:
		writeField("oomshim run", "would refuse")
	case *d.Enforcement == status.Inherited:
		writeField("oomshim run", "would use inherited, with no --memory or one of at least "+inheritedLimit)
	default:
		writeField("oomshim run", "would use "+string(*d.Enforcement))
	}
	if len(d.Advice) > 0 {
		r.writeTitle("What would improve it")
	}
	for _, suggestion := range d.Advice {
		r.writeParagraph(plain, "- "+suggestion)
	}
	return r.out.String()
}

func selectText(condition bool, ifTrue, ifFalse string) string {
	if condition {
		return ifTrue
	}
	return ifFalse
}
