package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/serve"
)

// array is a tensor in JSON, with its values in row-major order.
type array struct {
	Shape  []int     `json:"shape"`
	Values []float32 `json:"values"`
}

const maxBodyBytes = 16 << 20

func handler(server *serve.Server, timeout time.Duration) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) { reply(w, server.Stats()) })
	mux.HandleFunc("POST /run", func(w http.ResponseWriter, r *http.Request) {
		var input array
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(&input); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		outputs, err := call(ctx, server, input)
		switch {
		case err == nil:
			reply(w, outputs)
		case errors.Is(err, serve.ErrOverloaded), errors.Is(err, context.DeadlineExceeded):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		}
	})
	return mux
}

func call(ctx context.Context, server *serve.Server, input array) ([]array, error) {
	x, err := input.tensor()
	if err != nil {
		return nil, err
	}
	results, err := server.Call(ctx, x)
	if err != nil {
		return nil, err
	}
	outputs := make([]array, len(results))
	for i, result := range results {
		outputs[i].Shape = result.Shape()
		if outputs[i].Values, err = graph.Values[float32](result); err != nil {
			return nil, fmt.Errorf("output %d: %w", i, err)
		}
	}
	return outputs, nil
}

// tensor checks the shape first, since package tensor panics at a wrong one.
func (a array) tensor() (tensor.Tensor, error) {
	left := len(a.Values)
	for _, extent := range a.Shape {
		if extent < 1 || left%extent != 0 {
			left = 0
			break
		}
		left /= extent
	}
	if left != 1 || len(a.Shape) == 0 {
		return nil, fmt.Errorf("%d values do not fill the shape %v", len(a.Values), a.Shape)
	}
	return tensor.New(tensor.WithShape(a.Shape...), tensor.WithBacking(a.Values)), nil
}

func reply(w http.ResponseWriter, value any) {
	body, err := json.Marshal(value)
	if err != nil { // JSON has no NaN
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // a client that has left needs no answer
}
