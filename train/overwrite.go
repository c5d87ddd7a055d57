package train

import (
	"fmt"

	"github.com/volute-ml/volute/internal/runtime/variables"
)

// overwriteGuard protects a resumed run from a program that loads its first weights after
// [New], and would so lose all that it had learnt at each start.
type overwriteGuard struct {
	armed bool   // from the resume until training has caught up with it
	loads uint64 // of the learners, at the resume
}

func (t *Trainer) learnerLoads() (count uint64) {
	for _, l := range t.learners {
		count += (*variables.Parameter)(l.Parameter).Loads().Load()
	}
	return count
}

func (t *Trainer) checkNotOverwritten() error {
	if !t.overwrite.armed || t.learnerLoads() == t.overwrite.loads {
		return nil
	}
	return fmt.Errorf("weights were loaded over those of step %d, which this run had resumed from %s; "+
		"load them before train.New, or call Trainer.RestartData to go on with them", t.step, t.config.Checkpoints.Dir)
}
