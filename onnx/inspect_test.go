package onnx_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

func inspect(t *testing.T, g *pb.Graph) *onnx.Summary {
	path := filepath.Join(t.TempDir(), "model.onnx")
	require.NoError(t, os.WriteFile(path, fileOf(g, 21), 0o666))
	summary, err := onnx.Inspect(path)
	require.NoError(t, err)
	return summary
}

func TestInspectDescribesWhatCannotRun(t *testing.T) {
	s := inspect(t, backbone(t))
	assert.Equal(t, map[string]int{"BatchNormalization": 1, "Resize": 1, "Transpose": 1, "GRU": 1, "Det": 1}, s.Operators)
	assert.Equal(t, 4*2+3+12*2+12*4, s.Parameters)
	require.EqualError(t, s.Fault, "unsupported operators: Det")

	s = inspect(t, collatz())
	require.NoError(t, s.Fault)
	assert.Equal(t, 2, s.Operators["Add"], "those in the subgraphs")
}

func TestNamesStayTextInAPicture(t *testing.T) {
	const name = `a"]; evil [label="\N&lt;` + "\n\x1b"
	g := collatz()
	g.Inputs[0].Name = name
	var picture bytes.Buffer
	require.NoError(t, inspect(t, g).WriteDOT(&picture))
	assert.Contains(t, picture.String(), `[label="a\"]; evil [label=\"\\N&amp;lt;��\ntensor[…]"`)

	if _, err := exec.LookPath("dot"); err != nil {
		t.Skip("Graphviz is not installed")
	}
	dot := exec.CommandContext(t.Context(), "dot", "-Tsvg")
	dot.Stdin = &picture
	svg, err := dot.Output()
	require.NoError(t, err)
	assert.Contains(t, string(svg), `evil [label=&quot;\N&amp;lt;`)
	assert.Equal(t, 3, strings.Count(string(svg), `class="cluster"`))
}
