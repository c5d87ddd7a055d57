package train

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/runtime/origin"
)

// opening tells some data from other data, by its first batch. The zero value stands
// for data that is not known.
type opening struct {
	// A loader's batch says where it comes from.
	Loader origin.Order `json:",omitzero"`
	Start  int          `json:",omitzero"`
	// Of any other, there is a digest of rank 0's share among so many ranks.
	Tensors []digest `json:",omitempty"`
	Ranks   int      `json:",omitzero"`
}

type digest struct {
	Shape string
	// Checksum is 0 for a tensor that is the same throughout, as lengths often are,
	// and so says nothing of which examples it belongs to.
	Checksum uint32
}

func (t *Trainer) opening(batch data.Batch) opening {
	if o := origin.Of(batch); o != nil {
		return opening{Loader: o.Order, Start: o.Start}
	}
	first := opening{Ranks: t.team.Size()}
	arrays, err := tensors.Arrays(nil, batch)
	if err != nil || t.team.Rank() != 0 { // the step reports a bad tensor
		return first
	}
	for _, a := range arrays {
		d := digest{Shape: fmt.Sprint([]int(a.Shape))}
		size := a.DType.Size()
		if len(a.Data) <= size || !bytes.Equal(a.Data[size:], a.Data[:len(a.Data)-size]) {
			d.Checksum = crc32.ChecksumIEEE(a.Data)
		}
		first.Tensors = append(first.Tensors, d)
	}
	return first
}

func (o opening) fromLoader() bool { return o.Loader.Examples > 0 }

func (o opening) known() bool { return o.fromLoader() || o.Ranks > 0 }

// change returns why the current pass cannot go on in the data that opens so, or nil.
func (c *cursor) change(now opening) error {
	was := c.First
	switch {
	case was.fromLoader() && now.fromLoader():
		return c.loaderChange(now)
	case len(was.Tensors) > 0 && len(now.Tensors) > 0 && was.Ranks == now.Ranks:
		return batchChange(was.Tensors, now.Tensors)
	}
	return nil
}

func (c *cursor) loaderChange(now opening) error {
	var changes []string
	compare := func(setting string, was, is any) {
		if was != is {
			changes = append(changes, fmt.Sprintf("%s was %v and is now %v", setting, was, is))
		}
	}
	was, is := c.First.Loader, now.Loader
	compare("the loader's Examples", was.Examples, is.Examples)
	compare("the number of examples before the first batch", c.First.Start, now.Start)
	if !c.betweenEpochs() {
		compare("the loader's Shuffle", was.Shuffle, is.Shuffle)
		compare("the loader's Seed", was.Seed, is.Seed)
		compare("the loader's use of Length", was.ByLength, is.ByLength)
		// Sorting by length makes the order of examples depend on the batches.
		if was.ByLength || !c.Current.counted() {
			compare("the loader's BatchSize", was.BatchSize, is.BatchSize)
			compare("the loader's DropLast", was.DropLast, is.DropLast)
		}
	}
	if changes == nil {
		return nil
	}
	return errors.New(strings.Join(changes, "; "))
}

// batchChange takes one equal tensor for proof of the same examples, since the others
// may be augmented at random.
func batchChange(was, is []digest) error {
	telling := false
	for i := range min(len(was), len(is)) {
		if was[i].Checksum != 0 && was[i] == is[i] {
			return nil
		}
		telling = telling || was[i].Checksum != 0
	}
	if !slices.Equal(shapes(was), shapes(is)) {
		return fmt.Errorf("the first batch's shapes were %v and are now %v, so the batch size or the order has changed", shapes(was), shapes(is))
	}
	if telling {
		return errors.New("the first batch holds other examples, so the seed, the order or the data has changed")
	}
	return nil
}

func shapes(digests []digest) (all []string) {
	for _, d := range digests {
		all = append(all, d.Shape)
	}
	return all
}
