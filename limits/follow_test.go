package limits

import "testing"

func TestThresholdFollowsTheAncestorsLimit(t *testing.T) {
	for name, test := range map[string]struct {
		termAt    TermAt
		ancestors []Size
		expected  Size
	}{
		"default, enlarged":      {TermAt{}, []Size{500 * MiB}, 450 * MiB},
		"default, shrunk":        {TermAt{}, []Size{100 * MiB}, 90 * MiB},
		"default, removed":       {TermAt{}, []Size{Unlimited}, Unlimited},
		"fraction, enlarged":     {TermAt{Fraction: 0.5}, []Size{500 * MiB}, 250 * MiB},
		"fraction, removed":      {TermAt{Fraction: 0.5}, []Size{Unlimited}, Unlimited},
		"size, enlarged":         {TermAt{Bytes: 195 * MiB}, []Size{201 * MiB}, 195 * MiB},
		"size, shrunk":           {TermAt{Bytes: 195 * MiB}, []Size{100 * MiB}, 90 * MiB},
		"size, far below":        {TermAt{Bytes: 50 * MiB}, []Size{100 * MiB}, 50 * MiB},
		"size, shrunk, restored": {TermAt{Bytes: 195 * MiB}, []Size{100 * MiB, 200 * MiB}, 195 * MiB},
	} {
		r, err := Limits{TermAt: test.termAt}.Resolve(200 * MiB)
		for _, ancestor := range test.ancestors {
			r = r.WithAncestor(ancestor, ancestor)
		}
		if err != nil || r.Threshold != test.expected || r.Request != r.Memory {
			t.Errorf("%s: actual %+v, %v; expected a threshold of %s", name, r, err, test.expected)
		}
	}
}
