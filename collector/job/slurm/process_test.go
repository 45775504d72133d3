package slurm

import (
	"strings"
	"testing"
)

func FuzzIDFromTitle(f *testing.F) {
	f.Add("slurmstepd: [3385.0]")
	f.Fuzz(func(t *testing.T, title string) {
		if id := IDFromTitle(title); strings.Trim(id, "0123456789") != "" {
			t.Errorf("%q is not a job id", id)
		}
	})
}
