package data_test

import (
	"fmt"
	"log"
	"strings"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
)

func ExampleLoader() {
	features := tensor.New(tensor.WithShape(5, 2), tensor.WithBacking([]float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}))
	labels := tensor.New(tensor.WithBacking([]int32{0, 1, 0, 1, 1}))
	loader := data.Loader{Examples: 5, BatchSize: 3, Collate: data.Rows(features, labels), Shuffle: true, Prefetch: 2}
	for batch, err := range loader.All() {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(batch[0].Shape(), batch[1].Shape())
	}
	// Output:
	// (3, 2) (3)
	// (2, 2) (2)
}

// Any iterator can feed a model. Here, words of like length are padded together.
func ExampleBucket() {
	const width = 4
	words := data.Stream(strings.FieldsSeq("a snail carries its spiral home"))
	groups := data.Bucket(words, 3, width, func(word string) int { return len(word) })
	batches := data.Collate(groups, func(group []string) (data.Batch, error) {
		var rows [][]byte
		for _, word := range group {
			rows = append(rows, []byte(word))
		}
		text, lengths, err := data.Pad(rows, data.Padding[byte]{Width: width})
		return data.Batch{text, lengths}, err
	})
	for batch, err := range data.Prefetch(batches, 2) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(batch[0].Shape(), batch[1].Data())
	}
	// Output:
	// (8, 3) [5 7 6]
	// (4, 3) [1 3 4]
}
