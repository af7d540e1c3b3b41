//go:build !guest

package e2e

import (
	"fmt"
	"testing"

	"github.com/oomshim/oomshim/shim/status"
)

const (
	maxSlowdown      = 1.25
	maxOversizing    = 1.3
	sizingRerunCount = 5
	// searchStepCount bisections find the smallest limit to within about 2% of the sufficient one.
	searchStepCount = 5
)

// BenchmarkSizing measures each job once, reruns it at its sufficient limit, and searches for the smallest limit that is as fast.
func BenchmarkSizing(b *testing.B) {
	s := newSandbox(b, modeCgroup)
	s.writeSizingInputs()
	var finishedCount, fastCount, fastUnlimitedCount, sufficientSum, smallestSum int64
	var worstSlowdown float64
	printRow("Job", "Unlimited", "Peak", "Sufficient", "Smallest", "Finished", "Median slowdown")
	for _, job := range sizingJobs {
		first := s.runSizingJob(job, "unlimited")
		if first.State != status.Finished {
			b.Fatalf("%s: %s", job.name, first.Message)
		}
		sufficient := *first.Memory.SufficientLimitBytes
		var limited, unlimited []float64
		for range sizingRerunCount {
			if rerun := s.runSizingJob(job, fmt.Sprint(sufficient)); rerun.State == status.Finished {
				limited = append(limited, *rerun.DurationSeconds)
			}
			// The runs alternate, because the machine's speed drifts.
			unlimited = append(unlimited, *s.runSizingJob(job, "unlimited").DurationSeconds)
		}
		if len(limited) == 0 {
			b.Fatalf("%s: no rerun at %d bytes finished", job.name, sufficient)
		}
		baseline := computeMedian(unlimited)
		fastCount += countUpTo(limited, maxSlowdown*baseline)
		fastUnlimitedCount += countUpTo(unlimited, maxSlowdown*baseline)
		slowdown, smallest := computeMedian(limited)/baseline, s.findSmallestLimit(job, sufficient, maxSlowdown*baseline)
		finishedCount += int64(len(limited))
		sufficientSum += sufficient
		smallestSum += smallest
		worstSlowdown = max(worstSlowdown, slowdown)
		printRow(job.name, fmt.Sprintf("%.2f s", baseline), fmt.Sprint(*first.Memory.PeakUnreclaimableBytes>>20, " MiB"), fmt.Sprint(sufficient>>20, " MiB"),
			fmt.Sprint(smallest>>20, " MiB"), fmt.Sprint(len(limited)), fmt.Sprintf("%.2f", slowdown))
	}
	runCount, oversizing := int64(sizingRerunCount*len(sizingJobs)), float64(sufficientSum)/float64(smallestSum)
	printResult("Reruns that finish", fmt.Sprint(finishedCount), fmt.Sprint(runCount), finishedCount == runCount)
	printResult("Reruns within the slowdown", fmt.Sprintf("%d (unlimited runs: %d)", fastCount, fastUnlimitedCount), fmt.Sprint(runCount), fastCount == runCount)
	printResult("Highest median slowdown", fmt.Sprintf("%.2f", worstSlowdown), fmt.Sprint(maxSlowdown), worstSlowdown <= maxSlowdown)
	printResult("Sum of the limits, to the smallest", fmt.Sprintf("%.2f", oversizing), fmt.Sprint(maxOversizing), oversizing <= maxOversizing)
}

func countUpTo(values []float64, maxValue float64) (count int64) {
	for _, value := range values {
		if value <= maxValue {
			count++
		}
	}
	return count
}

// findSmallestLimit bisects below sufficient. A limit passes if one run finishes within maxSeconds.
func (s *sandbox) findSmallestLimit(job sizingJob, sufficient int64, maxSeconds float64) int64 {
	failing, passing := sufficient/3, sufficient
	for range searchStepCount {
		limit := max((failing+passing)/2, 1<<20)
		if s.runSizingJob(job, fmt.Sprint(limit), "--timeout", fmt.Sprintf("%.3f", maxSeconds), "-g", "0").State == status.Finished {
			passing = limit
		} else {
			failing = limit
		}
	}
	return passing
}
