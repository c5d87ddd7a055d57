// Command finetune teaches a pretrained ONNX network the classes of a folder of images,
// and prints its accuracy on images that it has not seen.
//
// The network must take [batch, 3, height, width], normalized as for ImageNet.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/data/images"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

const batchSize = 16

type options struct {
	model, features, data, device string
	size, epochs                  int
}

func main() {
	var o options
	flag.StringVar(&o.model, "model", "", "the pretrained ONNX `file`")
	flag.StringVar(&o.features, "features", "", "the `name` of the value to classify (default: the network's output)")
	flag.StringVar(&o.data, "data", "", "a `folder` with a folder of images for each class")
	flag.IntVar(&o.size, "size", 224, "the side of the images that the network takes")
	flag.IntVar(&o.epochs, "epochs", 10, "the most times to train on each image")
	flag.StringVar(&o.device, "device", "auto", "auto, cpu, cuda[:N] or opencl[:N]")
	flag.Parse()
	log.SetFlags(0)
	if o.model == "" || o.data == "" || o.epochs < 1 || flag.NArg() > 0 {
		log.Fatal("usage: finetune -model FILE.onnx -data FOLDER [-features NAME] [-size N] [-epochs N] [-device D]")
	}
	accuracy, err := run(context.Background(), o)
	if err != nil {
		log.Fatal("finetune: ", err)
	}
	fmt.Printf("validation_accuracy=%.4f\n", accuracy)
}

// load returns the network up to its features, and how many channels those have.
func load(o options) (backbone *onnx.Module, channels int, err error) {
	var cuts []onnx.Cut
	if o.features != "" {
		cuts = append(cuts, onnx.Until(o.features))
	}
	network, err := onnx.Load(o.model, cuts...)
	if err != nil {
		return nil, 0, err
	}
	backbone = network.Module()
	g := gorgonia.NewGraph() // building a graph gives the shapes, and runs nothing
	features := pooled(backbone, gorgonia.NewTensor(g, tensor.Float32, 4, gorgonia.WithShape(batchSize, 3, o.size, o.size)))
	if err := graph.Err(g); err != nil {
		return nil, 0, err
	}
	return backbone, features.Shape()[1], nil
}

// pooled returns the features as [batch, channels], averaged over any other axes.
func pooled(backbone *onnx.Module, x *gorgonia.Node) *gorgonia.Node {
	features := backbone.Forward(x)[0]
	for features.Dims() > 2 {
		features = ops.Mean(features, -1)
	}
	return features
}

func run(ctx context.Context, o options) (accuracy float64, err error) {
	dev, err := device.Open(o.device)
	if err != nil {
		return 0, err
	}
	defer dev.Close()
	backbone, channels, err := load(o)
	if err != nil {
		return 0, err
	}
	folder, err := images.OpenFolder(o.data)
	if err != nil {
		return 0, err
	}
	seen, held := folder.Split(0.2, 1)
	transform := images.ImageNet(o.size)
	training := data.Loader{
		Examples: len(seen.Files), BatchSize: batchSize, Epochs: o.epochs, Shuffle: true, Prefetch: 2,
		Augment: seen.Augment(transform, images.Augmentation{LeastArea: 0.5, Flip: true}),
	}
	validation := data.Loader{Examples: len(held.Files), BatchSize: batchSize, Collate: held.Collate(transform), Prefetch: 2}

	layers := nn.NewModule(1)
	head := layers.Linear("head", channels, len(folder.Classes))
	loss := func(in []*gorgonia.Node) []*gorgonia.Node {
		logits := head.Forward(pooled(backbone, in[0]))
		correct := ops.Equal(ops.Cast(ops.ArgMax(logits, 1), tensor.Int32), in[1])
		return []*gorgonia.Node{ops.CrossEntropy(logits, in[1]), ops.Watch("accuracy", ops.Mean(ops.Cast(correct, tensor.Float32)))}
	}
	// The new head learns alone at first, so that its first guesses do not spoil the backbone.
	trainer, err := train.New(dev, slices.Concat(backbone.Parameters(), layers.Parameters()), loss, train.Config{
		Optimizer: train.AdamW{Rate: 3e-3},
		Groups:    []train.Group{{Parameters: backbone.Parameters(), Optimizer: train.AdamW{Rate: 1e-4}, FrozenFor: training.PerEpoch()}},
		Schedule:  train.Cosine(o.epochs*training.PerEpoch(), 0),
		Progress:  os.Stderr,
	})
	if err != nil {
		return 0, err
	}
	defer trainer.Close()
	best, err := trainer.FitEpochs(ctx, training, train.Validation{Batches: validation.All(), Patience: 3, RestoreBest: true})
	return best.Scores["accuracy"], err
}
