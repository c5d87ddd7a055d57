package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
)

// Fashion-MNIST is by Zalando Research, under the MIT licence.
const fashionURL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"

var checksums = map[string]string{
	"train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
	"train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
	"t10k-images-idx3-ubyte":  "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
	"t10k-labels-idx1-ubyte":  "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}

func readImages(ctx context.Context, o options, log io.Writer) (training, test data.Loader, err error) {
	locate := func(name string) (string, error) {
		if o.data != "" {
			return find(o.data, name)
		}
		remote := data.Remote{
			URL:    strings.TrimSuffix(o.mirror, "/") + "/" + name + ".gz",
			Name:   "fashion-mnist/" + name + ".gz",
			SHA256: checksums[name],
		}
		return remote.Fetch(ctx, log)
	}
	if training, err = readPart("train", locate); err == nil {
		test, err = readPart("t10k", locate)
	}
	return training, test, err
}

// find returns a file's path, under any of the names that the data set goes by.
func find(folder, name string) (string, error) {
	if _, err := os.ReadDir(folder); err != nil {
		return "", err
	}
	dotted := strings.Replace(name, "-idx", ".idx", 1)
	for _, candidate := range []string{name, name + ".gz", dotted, dotted + ".gz"} {
		path := filepath.Join(folder, candidate)
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s has neither %s nor %[2]s.gz", folder, name)
}

// readPart reads the images and the labels of "train" or "t10k".
func readPart(part string, locate func(name string) (string, error)) (data.Loader, error) {
	images, imagesPath, err := readBytes(part+"-images-idx3-ubyte", locate, side, side)
	if err != nil {
		return data.Loader{}, err
	}
	labels, labelsPath, err := readBytes(part+"-labels-idx1-ubyte", locate)
	if err != nil {
		return data.Loader{}, err
	}
	count := images.Shape()[0]
	if labels.Shape()[0] != count {
		return data.Loader{}, fmt.Errorf("%s has %d images, but %s has %d labels", imagesPath, count, labelsPath, labels.Shape()[0])
	}
	if highest := slices.Max(labels.Uint8s()); highest >= classes {
		return data.Loader{}, fmt.Errorf("%s has the label %d, which is out of range: want 0 to %d", labelsPath, highest, classes-1)
	}
	return data.Loader{Examples: count, BatchSize: batchSize, Collate: data.Rows(images, labels), Prefetch: 2}, nil
}

// readBytes reads a file of one or more examples of a shape.
func readBytes(name string, locate func(name string) (string, error), example ...int) (t *tensor.Dense, path string, err error) {
	if path, err = locate(name); err != nil {
		return nil, "", err
	}
	if t, err = data.ReadIDX(path); err != nil {
		return nil, "", err
	}
	if t.Dtype() != tensor.Uint8 || t.Shape()[0] == 0 || !slices.Equal(t.Shape()[1:], example) {
		return nil, "", fmt.Errorf("%s holds %v of shape %v, want uint8 and one or more examples of shape %v",
			path, t.Dtype(), t.Shape(), example)
	}
	return t, path, nil
}
