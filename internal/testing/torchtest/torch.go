// Package torchtest lets tests ask PyTorch for expected values. It uses the
// Python that VOLUTE_PYTHON names, and skips a test if that is unset.
package torchtest

import (
	_ "embed"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
)

//go:embed server.py
var serverScript string

// server is one Python for the whole test binary, since PyTorch is slow to
// import. It ends when the binary's exit closes its input.
type server struct {
	sync.Mutex
	requests *json.Encoder
	replies  *json.Decoder
}

var start = sync.OnceValues(func() (*server, error) {
	cmd := exec.Command(os.Getenv("VOLUTE_PYTHON"), "-c", serverScript)
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &server{requests: json.NewEncoder(in), replies: json.NewDecoder(out)}, cmd.Start()
})

type tensor struct {
	DType string
	Shape []int
	Data  []byte
}

var imports = regexp.MustCompile(`(?m)^\s*import (\w+)`)

// CanEval reports whether there is a Python with the modules that a body imports.
func CanEval(t testing.TB, body string) bool {
	if os.Getenv("VOLUTE_PYTHON") == "" {
		return false
	}
	for _, match := range imports.FindAllStringSubmatch(body, -1) {
		if Eval(t, "import importlib.util\nreturn [importlib.util.find_spec('"+match[1]+"') is None]")[0].Int(0) == 1 {
			return false
		}
	}
	return true
}

// Eval runs the body of a Python function, which sees torch, F for
// torch.nn.functional, and in as the list x. Floats arrive as float64 tensors
// that require gradients, integers as int64, and absent arrays as None. The body
// returns a list of the same kinds.
//
// In the body, with_grads(outputs, cotangents, inputs) is the outputs followed
// by the inputs' gradients.
func Eval(t testing.TB, body string, in ...ir.Array) []ir.Array {
	t.Helper()
	if os.Getenv("VOLUTE_PYTHON") == "" {
		t.Skip("set VOLUTE_PYTHON to a Python with PyTorch")
	}
	s, err := start()
	require.NoError(t, err)
	tensors := make([]*tensor, len(in))
	for i, a := range in {
		if a.Present() {
			tensors[i] = &tensor{a.DType.String(), append([]int{}, a.Shape...), append([]byte{}, a.Data...)}
		}
	}
	var reply struct {
		Out   []*tensor
		Error string
	}
	s.Lock()
	defer s.Unlock()
	require.NoError(t, s.requests.Encode(map[string]any{"Body": body, "In": tensors}))
	require.NoError(t, s.replies.Decode(&reply), "Python ended; can it import torch?")
	require.Empty(t, reply.Error, body)
	dtypes := map[string]ir.DType{"float64": ir.Float64, "int64": ir.Int64, "bool": ir.Bool}
	out := make([]ir.Array, len(reply.Out))
	for i, r := range reply.Out {
		if r != nil {
			out[i] = ir.NewArray(ir.TypeOf(dtypes[r.DType], r.Shape...))
			copy(out[i].Data, r.Data)
		}
	}
	return out
}
