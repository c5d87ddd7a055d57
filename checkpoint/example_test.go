package checkpoint_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/nn"
)

func Example() {
	dir, _ := os.MkdirTemp("", "example")
	path := filepath.Join(dir, "model.safetensors")

	saved := nn.NewModule(1)
	saved.Linear("head", 16, 2)
	if err := checkpoint.Save(path, saved.Parameters()); err != nil {
		log.Fatal(err)
	}
	loaded := nn.NewModule(2)
	loaded.Linear("head", 16, 2)
	fmt.Println(checkpoint.Load(path, loaded.Parameters()))
	os.RemoveAll(dir)
	// Output: <nil>
}

// To fine-tune a model for other classes, leave its last layer out.
func ExampleFile_Restore() {
	pretrained := nn.NewModule(1)
	pretrained.Sub("body").Linear("fc", 4, 16)
	pretrained.LinearWithoutBias("head", 16, 1000)
	f, err := checkpoint.Capture(pretrained.Parameters()) // or checkpoint.Read
	if err != nil {
		log.Fatal(err)
	}

	m := nn.NewModule(2)
	m.Sub("body").Linear("fc", 4, 16)
	m.LinearWithoutBias("head", 16, 3)
	fmt.Println(f.Restore(m.Parameters()))

	delete(f.Tensors, "head.weight")
	fmt.Println(f.Restore(m.Sub("body").Parameters()))
	// Output:
	// the file does not fit the model, so nothing was loaded:
	// 	head.weight: the file has float32[1000,16] and the model float32[3,16]
	// <nil>
}
