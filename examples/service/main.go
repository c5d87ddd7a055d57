// Command service serves an ONNX model of one float32 input over HTTP. Requests that come
// together run as one batch, even if their lengths differ.
//
//	service -model tagger.onnx -smallest 1,20,40 -largest 1,580,40
//	curl localhost:8080/run -d '{"shape": [1, 20, 40], "values": [0.1, …]}'
//	curl localhost:8080/stats
//
// On SIGHUP it loads the model's file again, and goes on serving meanwhile.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/serve"
)

type options struct {
	model, device, address string
	smallest, largest      []tensor.Tensor
	timeout                time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.model, "model", "", "an ONNX `file`")
	flag.StringVar(&o.device, "device", "auto", "auto, cpu, cuda[:N] or opencl[:N]")
	flag.StringVar(&o.address, "address", "localhost:8080", "where to listen")
	flag.DurationVar(&o.timeout, "timeout", time.Second, "the longest that a request may take")
	flag.Func("smallest", "the least `shape` to warm, such as 1,20,40", zerosInto(&o.smallest))
	flag.Func("largest", "the greatest `shape` to warm", zerosInto(&o.largest))
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "service:", err)
		os.Exit(1)
	}
}

// zerosInto parses a shape, and makes an input of it.
func zerosInto(inputs *[]tensor.Tensor) func(string) error {
	return func(text string) error {
		input := onnx.Value{Name: "the input", Dtype: tensor.Float32}
		for field := range strings.SplitSeq(text, ",") {
			extent, err := strconv.Atoi(field)
			if err != nil || extent < 1 {
				return fmt.Errorf("%q is no positive number", field)
			}
			input.Shape = append(input.Shape, extent)
		}
		zeros, err := input.Zeros()
		*inputs = []tensor.Tensor{zeros}
		return err
	}
}

func run(ctx context.Context, o options) error {
	if o.model == "" || flag.NArg() > 0 || len(o.smallest) != len(o.largest) {
		return errors.New("usage: service -model FILE.onnx [-smallest SHAPE -largest SHAPE]")
	}
	dev, err := device.Open(o.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	model, err := onnx.Load(o.model)
	if err != nil {
		return err
	}
	server, err := serve.New(dev, model.Apply, serve.Config{})
	if err != nil {
		return err
	}
	defer server.Close()
	if o.smallest != nil {
		if err := server.Warm(ctx, o.smallest, o.largest); err != nil {
			return err
		}
	}
	go reloadOnHangup(ctx, server, o.model)

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.address)
	if err != nil {
		return err
	}
	log.Println("listening on", listener.Addr())
	web := &http.Server{Handler: handler(server, o.timeout), ReadTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return web.Shutdown(context.WithoutCancel(ctx))
	}
}

func reloadOnHangup(ctx context.Context, server *serve.Server, path string) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	for range hangups {
		model, err := onnx.Load(path)
		if err == nil {
			err = serve.Replace(ctx, server, model.Apply)
		}
		if err != nil {
			log.Println("keeping the old model:", err)
		} else {
			log.Println("reloaded", path)
		}
	}
}
