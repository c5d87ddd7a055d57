// Package checkpoint saves and loads parameters by name, as safetensors.
//
// Layers have PyTorch's names and layouts, so [Load] reads a state_dict that torch.save
// or safetensors.torch.save_file wrote, and PyTorch reads what [Save] writes. [Load]
// also takes the weights from a trainer's checkpoint.
package checkpoint

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/files/atomicfile"
	"github.com/volute-ml/volute/internal/files/printable"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Version is that of the format that [File.Write] writes, and the newest that
// [Read] reads.
const Version = 1

// Reserved begins the names of the tensors and metadata that are no part of a
// model, such as an optimizer's state.
const Reserved = "volute."

const (
	versionKey  = Reserved + "format"
	checksumKey = Reserved + "crc32c"
	carriedKey  = Reserved + "carried"
	annexPrefix = Reserved + "annex."
)

// File is the content of a safetensors file. To load part of one, or to load it
// under other names, change its Tensors before [File.Restore].
type File struct {
	Tensors  map[string]*tensor.Dense
	Metadata map[string]string
}

// Read reads a safetensors file. One that Volute wrote must match its checksum.
//
// It also reads a state_dict from a file of torch.save, and runs nothing that the file
// contains. Of a dictionary with one under "state_dict", "model_state_dict" or "model" it
// takes that alone. Tied weights share their memory.
func Read(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file in it", path)
	}
	c, err := readContents(file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	f := &File{Tensors: map[string]*tensor.Dense{}, Metadata: map[string]string{}}
	maps.Copy(f.Metadata, c.metadata)
	for name, a := range c.arrays {
		f.Tensors[name] = tensors.Tensor(a)
	}
	return f, nil
}

func readContents(file *os.File, size int64) (c contents, err error) {
	if open := torchOpener(file); open != nil {
		err = ir.Try(func() { c = open(file, size).contents() })
		return c, err
	}
	c, err = decode(file, size)
	if err != nil {
		return c, err
	}
	return c, c.verify()
}

// Write writes the file, with the format's version and a checksum, whole or not at
// all: if it fails, whatever was at path is still there.
func (f *File) Write(path string) error {
	c := contents{map[string]ir.Array{}, map[string]string{"format": "pt"}} // PyTorch's layouts, as its tools ask
	for key, value := range f.Metadata {
		if c.metadata[key] = value; !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("the metadata %q is not UTF-8", key)
		}
	}
	for name, t := range f.Tensors {
		a, err := tensors.Array(t)
		if name == metadataKey || !utf8.ValidString(name) {
			err = errors.New("safetensors cannot hold that name")
		}
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		c.arrays[name] = a
	}
	c.metadata[versionKey] = strconv.Itoa(Version)
	c.metadata[checksumKey] = c.checksum()
	if err := atomicfile.Write(path, c.encode); err != nil {
		return fmt.Errorf("saving %s: %w", path, err)
	}
	return nil
}

// checksum covers what the file means and not how it is laid out, so it holds when
// another tool writes the same tensors and metadata.
func (c contents) checksum() string {
	hash := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for _, key := range slices.Sorted(maps.Keys(c.metadata)) {
		if key != checksumKey {
			fmt.Fprintf(hash, "%s\x00%s\x00", key, c.metadata[key])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.arrays)) {
		a := c.arrays[name]
		fmt.Fprintf(hash, "%s\x00%s\x00", name, dtypeNames[a.DType])
		for _, extent := range a.Shape {
			fmt.Fprintf(hash, "%d\x00", extent)
		}
		hash.Write(a.Data)
	}
	return fmt.Sprintf("%08x", hash.Sum32())
}

func (c contents) verify() error {
	version, versioned := c.metadata[versionKey]
	sum, summed := c.metadata[checksumKey]
	if n, _ := strconv.Atoi(version); n > Version {
		return fmt.Errorf("its format has version %d, and this Volute reads up to %d", n, Version)
	}
	if (versioned || summed) && sum != c.checksum() {
		return fmt.Errorf("the file is corrupt: it does not match its checksum (a tool that edits it must drop the metadata %s and %s)",
			versionKey, checksumKey)
	}
	return nil
}

// String returns a table of the metadata and the tensors.
func (f *File) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, key := range slices.Sorted(maps.Keys(f.Metadata)) {
		fmt.Fprintf(table, "metadata\t%s\t%.80s\n", printable.Text(key), printable.Text(f.Metadata[key]))
	}
	for _, kind := range []string{"weight", "trainer"} {
		elements, size := 0, 0
		for _, name := range slices.Sorted(maps.Keys(f.Tensors)) {
			a, err := tensors.Array(f.Tensors[name])
			if err != nil || strings.HasPrefix(name, Reserved) != (kind == "trainer") {
				continue
			}
			fmt.Fprintf(table, "%s\t%s\t%v", kind, printable.Text(name), a.Type)
			if elements, size = elements+a.Shape.Size(), size+len(a.Data); a.Rank() == 0 {
				fmt.Fprint(table, " = ", f.Tensors[name].ScalarValue())
			}
			fmt.Fprintln(table)
		}
		if elements > 0 {
			fmt.Fprintf(table, "%s\t(in all)\t%d elements, %.2f MiB\n", kind, elements, float64(size)/(1<<20))
		}
	}
	table.Flush()
	return text.String()
}
