package graph

import (
	"context"
	"sync"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// Gorgonia's own machines run each of Volute's ops as a program on the CPU.
func init() { nodes.Evaluate = evaluate }

// tapePrograms is how many of those stay compiled.
const tapePrograms = 1024

var tapeEngine = sync.OnceValues(func() (*engine.Engine, error) {
	cpu, err := device.Open("cpu")
	if err != nil {
		return nil, err
	}
	return engine.New(cpu, engine.Config{MaxSignatures: tapePrograms})
})

func evaluate(key []byte, g ir.Graph, inputs []ir.Array) ([]ir.Array, error) {
	e, err := tapeEngine()
	if err != nil {
		return nil, err
	}
	program, err := e.Program(key, func() ir.Graph { return g })
	if err != nil {
		return nil, err
	}
	defer program.Release()
	return program.Run(context.Background(), inputs)
}
