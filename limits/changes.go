package limits

// Changes is a partial update of Limits. A nil field keeps its value.
type Changes struct {
	Memory     *Size    `json:"memory,omitzero"`
	Request    *Size    `json:"request,omitzero"`
	Swap       *Size    `json:"swap,omitzero"`
	TermAt     *TermAt  `json:"term_at,omitzero"`
	CPUs       *float64 `json:"cpus,omitzero"`
	CPURequest *float64 `json:"cpu_request,omitzero"`
	Pids       *int64   `json:"pids,omitzero"`
}

// ApplyTo returns l with the changes.
func (c Changes) ApplyTo(l Limits) Limits {
	assignIfSet(&l.Memory, c.Memory)
	assignIfSet(&l.Request, c.Request)
	assignIfSet(&l.Swap, c.Swap)
	assignIfSet(&l.TermAt, c.TermAt)
	assignIfSet(&l.CPUs, c.CPUs)
	assignIfSet(&l.CPURequest, c.CPURequest)
	assignIfSet(&l.Pids, c.Pids)
	return l
}

// FindChanges returns the fields in which next differs from any of baselines.
func FindChanges(next Limits, baselines ...Limits) (c Changes) {
	for _, baseline := range baselines {
		setIfDifferent(&c.Memory, next.Memory, baseline.Memory)
		setIfDifferent(&c.Request, next.Request, baseline.Request)
		setIfDifferent(&c.Swap, next.Swap, baseline.Swap)
		setIfDifferent(&c.TermAt, next.TermAt, baseline.TermAt)
		setIfDifferent(&c.CPUs, next.CPUs, baseline.CPUs)
		setIfDifferent(&c.CPURequest, next.CPURequest, baseline.CPURequest)
		setIfDifferent(&c.Pids, next.Pids, baseline.Pids)
	}
	return c
}

func assignIfSet[T any](field, change *T) {
	if change != nil {
		*field = *change
	}
}

func setIfDifferent[T comparable](change **T, next, baseline T) {
	if next != baseline {
		*change = &next
	}
}
