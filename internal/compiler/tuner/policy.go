package tuner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/driver"
)

func checkConfig(c autotune.Config) error {
	if c.Budget < 0 || c.WorkspaceLimit < 0 {
		return fmt.Errorf("the budget, %v, and the workspace limit, %d, must not be negative", c.Budget, c.WorkspaceLimit)
	}
	return new(autotune.Mode).UnmarshalText([]byte(c.Mode.String()))
}

// forbidden returns the notes that rule a candidate out.
func forbidden(c autotune.Config, r Request) driver.Notes {
	notes := driver.DownConverts
	if !r.TF32 {
		notes |= driver.TF32
	}
	if !r.BF16 {
		notes |= driver.BF16
	}
	if c.Deterministic {
		notes |= driver.Nondeterministic
	}
	return notes
}

const denied = "on the deny list"

// screen returns a trial for each candidate, refused if the policy rules it out.
func screen(c autotune.Config, r Request, candidates []driver.Candidate) []autotune.Trial {
	op := r.Task[0].Op.Name()
	forced := func(candidate driver.Candidate) bool { return matches(c.Force, op, candidate.Name) }
	forcing := slices.ContainsFunc(candidates, forced)
	trials := make([]autotune.Trial, len(candidates))
	for i, candidate := range candidates {
		trials[i].Name = candidate.Name
		switch notes := candidate.Notes & forbidden(c, r); {
		case notes != 0:
			trials[i].Refusal = "not allowed: " + notes.String()
		case matches(c.Deny, op, candidate.Name):
			trials[i].Refusal = denied
		case forcing && !forced(candidate):
			trials[i].Refusal = "another is forced"
		}
	}
	return trials
}

func matches(patterns []string, op, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		pattern, open := strings.CutSuffix(strings.TrimPrefix(pattern, op+":"), "*")
		return name == pattern || open && strings.HasPrefix(name, pattern)
	})
}
