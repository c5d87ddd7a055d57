package autotune_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
)

// The first compilation measures a convolution's candidates. The second, which
// could as well be in another process, finds the winner in the cache.
func Example() {
	dev, err := device.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	folder, err := os.MkdirTemp("", "tuning")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)

	layer := nn.NewModule(1).Conv("conv", nn.ConvConfig{In: 32, Out: 32, Kernel: []int{3, 3}})
	for range 2 {
		f, err := graph.Compile(dev, layer.Forward, graph.Config{Tuning: autotune.Config{CacheDir: folder}})
		if err != nil {
			log.Fatal(err)
		}
		prepared, err := f.Prepare(context.Background(), tensor.Ones(tensor.Float32, 4, 32, 16, 16))
		if err != nil {
			log.Fatal(err)
		}
		report, err := prepared.Report()
		if err != nil {
			log.Fatal(err)
		}
		for _, choice := range report.Choices {
			if len(choice.Trials) > 1 {
				fmt.Println(choice.Source) // print the choice itself for its table
			}
		}
		prepared.Close()
		f.Close()
	}
	// Output:
	// measured
	// cached
}
