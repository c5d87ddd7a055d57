package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/serve"
)

// adder serves a model that adds up a row of any length.
func adder(t *testing.T, timeout time.Duration) http.Handler {
	path := filepath.Join(t.TempDir(), "sum.onnx")
	sum := func(x *gorgonia.Node) *gorgonia.Node { return ops.Reshape(ops.Sum(x), 1) }
	inputs := []onnx.Value{{Name: "x", Dtype: tensor.Float32, Shape: []int{1, onnx.Dynamic}}}
	require.NoError(t, onnx.Save(path, sum, onnx.ExportConfig{Inputs: inputs}))
	model, err := onnx.Load(path)
	require.NoError(t, err)
	server, err := serve.New(testdevice.Open(t, "cpu"), model.Apply, serve.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return handler(server, timeout)
}

func ask(t *testing.T, h http.Handler, method, path, body string) (status int, answer string) {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body)))
	return recorder.Code, recorder.Body.String()
}

func TestEachClientGetsItsOwnAnswer(t *testing.T) {
	const clients = 40
	h := adder(t, time.Minute)
	var group sync.WaitGroup
	for length := 1; length <= clients; length++ {
		group.Go(func() {
			status, answer := ask(t, h, "POST", "/run", fmt.Sprintf(`{"shape": [1, %d], "values": [%s2]}`, length, strings.Repeat("2,", length-1)))
			assert.Equal(t, http.StatusOK, status)
			assert.JSONEq(t, fmt.Sprintf(`[{"shape": [1], "values": [%d]}]`, 2*length), answer)
		})
	}
	group.Wait()
	_, stats := ask(t, h, "GET", "/stats", "")
	assert.Contains(t, stats, fmt.Sprintf(`"Requests":%d,`, clients))
}

func TestBadRequestsAreNamed(t *testing.T) {
	h := adder(t, time.Minute)
	for body, want := range map[string]string{
		`{"shape": [1, 2]`:                    "unexpected EOF",
		`{"shape": [1, 3], "values": [1, 2]}`: "2 values do not fill",
		`{"shape": [-1, -1], "values": [1]}`:  "do not fill",
		`{"shape": [2, 1], "values": [1, 2]}`: "want float32[1,",
	} {
		status, answer := ask(t, h, "POST", "/run", body)
		assert.GreaterOrEqual(t, status, http.StatusBadRequest)
		assert.Contains(t, answer, want)
	}
	status, _ := ask(t, adder(t, 0), "POST", "/run", `{"shape": [1, 1], "values": [1]}`)
	assert.Equal(t, http.StatusServiceUnavailable, status)
}
