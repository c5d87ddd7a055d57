package images

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/data/internal/files"
)

// File is an image and the number of its class.
type File struct {
	Path  string
	Class int
}

// Folder is a set of images with classes. [OpenFolder] makes one, and so may the caller.
type Folder struct {
	Classes []string
	Files   []File
	// Cache is how many bytes of decoded images each result of Collate or Augment keeps for
	// later epochs. It changes no batch. The default is 512 MiB, and -1 keeps none.
	Cache int
}

const defaultCache = 512 << 20

var extensions = []string{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp"}

// OpenFolder lists a folder that has a folder of images for each class. Classes are
// numbered in the order of their names, or as they are given: give a test set those of
// the training set.
//
// Any other file, and a class without images, are errors. Only hidden files, and those that
// a file manager leaves, are passed over. A damaged image is an error when it is read.
func OpenFolder(dir string, classes ...string) (Folder, error) {
	entries, err := files.In(dir)
	if err != nil {
		return Folder{}, err
	}
	if len(entries) == 0 {
		return Folder{}, fmt.Errorf("%s is empty, want a folder for each class", dir)
	}
	f := Folder{Classes: slices.Clone(classes)}
	for _, entry := range entries {
		paths, err := imagesOfClass(entry)
		if err != nil {
			return Folder{}, err
		}
		name := filepath.Base(entry.Path)
		class := len(f.Classes)
		if len(classes) == 0 {
			f.Classes = append(f.Classes, name)
		} else {
			class = slices.Index(classes, name)
		}
		if class < 0 {
			return Folder{}, fmt.Errorf("%s is none of the %d classes", entry.Path, len(classes))
		}
		for _, path := range paths {
			f.Files = append(f.Files, File{path, class})
		}
	}
	return f, nil
}

func imagesOfClass(entry files.Entry) ([]string, error) {
	if !entry.IsDir {
		return nil, fmt.Errorf("%s is in no class's folder", entry.Path)
	}
	paths, err := files.Below(entry.Path)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s holds no images", entry.Path)
	}
	for _, path := range paths {
		if !slices.Contains(extensions, strings.ToLower(filepath.Ext(path))) {
			return nil, fmt.Errorf("%s is not named as a JPEG, PNG or WebP image", path)
		}
	}
	return paths, nil
}

// Split holds back a share of each class, as [data.Split] does.
func (f Folder) Split(share float64, seed uint64) (kept, held Folder) {
	byClass := map[int][]File{}
	for _, file := range f.Files {
		byClass[file.Class] = append(byClass[file.Class], file)
	}
	kept, held = Folder{Classes: f.Classes, Cache: f.Cache}, Folder{Classes: f.Classes, Cache: f.Cache}
	for _, class := range slices.Sorted(maps.Keys(byClass)) {
		most, some := data.Split(byClass[class], share, seed)
		kept.Files = append(kept.Files, most...)
		held.Files = append(held.Files, some...)
	}
	return kept, held
}

// Collate returns a [data.Loader.Collate] that reads on all cores. A batch is the images
// and their int32 classes.
func (f Folder) Collate(t Transform) func(indices []int) (data.Batch, error) {
	augment := f.Augment(t, Augmentation{})
	return func(indices []int) (data.Batch, error) {
		return augment(indices, func(int) *rand.Rand { return nil })
	}
}

// Augment is [Folder.Collate] for a [data.Loader.Augment].
func (f Folder) Augment(t Transform, a Augmentation) func(indices []int, random func(index int) *rand.Rand) (data.Batch, error) {
	decoded := &cache{room: cmp.Or(f.Cache, defaultCache), pictures: map[string]*picture{}}
	return func(indices []int, random func(index int) *rand.Rand) (data.Batch, error) {
		if err := a.check(); err != nil {
			return nil, err
		}
		classes := make([]int32, len(indices))
		for i, index := range indices {
			if index < 0 || index >= len(f.Files) {
				return nil, fmt.Errorf("there is no image %d among %d", index, len(f.Files))
			}
			classes[i] = int32(f.Files[index].Class)
		}
		batch, err := t.batch(len(indices), func(i int) (*picture, crop, error) {
			p, err := decoded.load(f.Files[indices[i]].Path)
			if err != nil {
				return nil, crop{}, err
			}
			return p, t.crop(p, a, random(indices[i])), nil
		})
		if err != nil {
			return nil, err
		}
		return data.Batch{batch, tensor.New(tensor.WithShape(len(classes)), tensor.WithBacking(classes))}, nil
	}
}

// cache keeps the first pictures that fit. As each epoch reads all once, putting others
// in their place would gain nothing.
type cache struct {
	mutex    sync.Mutex
	room     int
	pictures map[string]*picture
}

func (c *cache) load(path string) (*picture, error) {
	c.mutex.Lock()
	p := c.pictures[path]
	c.mutex.Unlock()
	if p != nil {
		return p, nil
	}
	p, err := load(path)
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if p.size() <= c.room {
		c.room -= p.size()
		c.pictures[path] = p
	}
	return p, nil
}
