// Package distributed says where a process stands in a job of several.
//
// A program that a launcher such as mpirun or srun starts N times trains one model on N
// devices without any change: packages device, data and train divide the work.
// It needs this package only to do something once, such as printing a result.
package distributed

import (
	"github.com/volute-ml/volute/internal/dist/launch"
	"github.com/volute-ml/volute/internal/dist/ranks"
)

// Launched reports whether a launcher started the process, and
// VOLUTE_DISTRIBUTED is not "off".
func Launched() bool { return launch.Here().Launcher != launch.None }

// Size returns how many processes the job has: 1 for a program started alone.
func Size() int { return ranks.Here().Size }

// Rank returns the number of this process, from 0. Rank 0 logs and saves.
func Rank() int { return launch.Here().Rank }
