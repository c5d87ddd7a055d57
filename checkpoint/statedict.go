package checkpoint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// This file finds the tensors in what torch.save has pickled. It fails through [ir.Failf].

// modelKeys are where training scripts put the state_dict, beside the optimizer's.
var modelKeys = []string{"state_dict", "model_state_dict", "model"}

// torchTypes has PyTorch's names for the types of storages and of elements.
var torchTypes = map[string]ir.DType{
	"BoolStorage": ir.Bool, "HalfStorage": ir.Float16, "BFloat16Storage": ir.BFloat16,
	"FloatStorage": ir.Float32, "DoubleStorage": ir.Float64,
	"CharStorage": ir.Int8, "ShortStorage": ir.Int16, "IntStorage": ir.Int32, "LongStorage": ir.Int64,
	"ByteStorage": ir.Uint8, "UntypedStorage": ir.Uint8,
	"uint16": ir.Uint16, "uint32": ir.Uint32, "uint64": ir.Uint64,
}

const (
	rebuildPrefix = "torch._utils._rebuild_"
	// maxNesting is how deep dictionaries may lie within one another.
	maxNesting = 32
	// Views may repeat their storages' elements, but all together only so much.
	maxExpansion = 16
	freeBytes    = 256 << 20
)

// stateDict collects a file's tensors.
type stateDict struct {
	file     torchFile
	arrays   map[string]ir.Array
	storages map[string][]byte
	views    map[string]ir.Array // by their descriptions, since tied weights are one
	seen     map[*object]bool
	budget   int // the bytes that views may yet take
}

func (f torchFile) contents() contents {
	d := stateDict{
		file:     f,
		arrays:   map[string]ir.Array{},
		storages: map[string][]byte{},
		views:    map[string]ir.Array{},
		seen:     map[*object]bool{},
		budget:   freeBytes,
	}
	d.collect("", modelIn(f.root), 0)
	if len(d.arrays) == 0 {
		ir.Failf("it holds no dictionary of tensors; save a model's state_dict(), and not the model or a lone tensor")
	}
	return contents{arrays: d.arrays}
}

func modelIn(root any) any {
	for range maxNesting {
		outer, _ := root.(*object)
		at := slices.IndexFunc(modelKeys, func(key string) bool {
			inner, _ := outer.lookup(key).(*object)
			return len(inner.entries()) > 0
		})
		if at < 0 {
			break
		}
		root = outer.lookup(modelKeys[at])
	}
	return root
}

// entries returns a mapping's keys and values in turn.
func (o *object) entries() []any {
	if o == nil {
		return nil
	}
	if o.class != "collections.OrderedDict" || len(o.args) == 0 {
		return o.pairs
	}
	var pairs []any // Python 2 gives them as an argument
	for _, pair := range as[*object](o.args[0]).items {
		wellFormed(len(as[*object](pair).items) == 2)
		pairs = append(pairs, as[*object](pair).items...)
	}
	return pairs
}

func (o *object) lookup(key string) any {
	for pair := range slices.Chunk(o.entries(), 2) {
		if pair[0] == key {
			return pair[1]
		}
	}
	return nil
}

// collect adds the tensors in a dictionary and in those within it, with dots between the keys.
func (d *stateDict) collect(prefix string, value any, depth int) {
	mapping, _ := value.(*object)
	if d.seen[mapping] || depth > maxNesting {
		return
	}
	d.seen[mapping] = true
	for pair := range slices.Chunk(mapping.entries(), 2) {
		inner, isObject := pair[1].(*object)
		if _, oddKey := pair[0].(*object); oddKey || !isObject {
			continue
		}
		name := prefix + fmt.Sprint(pair[0])
		if !strings.HasPrefix(inner.class, "torch.") || !strings.Contains(inner.class, "._rebuild_") {
			d.collect(name+".", inner, depth+1)
			continue
		}
		if _, taken := d.arrays[name]; taken {
			ir.Failf("two tensors are named %q", name)
		}
		if err := ir.Try(func() { d.arrays[name] = d.tensor(inner) }); err != nil {
			ir.Failf("tensor %q: %w", name, err)
		}
	}
}

// The arguments of the functions that rebuild a tensor.
const (
	argStorage = iota
	argOffset
	argShape
	argStrides
	_        // requires_grad
	_        // hooks
	argExtra // flags in version 2, and in version 3 the type, which they follow
)

func (d *stateDict) tensor(call *object) ir.Array {
	if strings.HasPrefix(call.class, rebuildPrefix+"parameter") && len(call.args) > 0 {
		call = as[*object](call.args[0])
	}
	kind := strings.TrimPrefix(call.class, rebuildPrefix)
	if !slices.Contains([]string{"tensor", "tensor_v2", "tensor_v3"}, kind) {
		ir.Failf("it is made by %q, and only plain dense tensors are supported", call.class)
	}
	wellFormed(len(call.args) > argStrides)
	s, isStorage := storageOf(as[*object](call.args[argStorage]))
	wellFormed(isStorage)
	t := ir.Type{DType: s.typ().DType, Shape: integers(call.args[argShape])}
	flags := call.args[min(argExtra, len(call.args)):]
	if kind == "tensor_v3" && len(flags) > 0 {
		t.DType = torchType(as[*object](flags[0]).class)
		flags = flags[1:]
	}
	if len(flags) > 0 && flags[0] != nil && as[*object](flags[0]).lookup("neg") == true {
		ir.Failf("it is a negated view; save its resolve_neg()")
	}
	offset := int(as[int64](call.args[argOffset]))
	return d.view(s, t, view.View{Offset: offset, Strides: integers(call.args[argStrides])})
}

// view returns the elements of a storage that a view selects.
func (d *stateDict) view(s storage, t ir.Type, v view.View) ir.Array {
	if err := t.Shape.Check(); err != nil {
		panic(err)
	}
	if t.Shape.Size() == 0 {
		return ir.Array{Type: t}
	}
	description := fmt.Sprintf("%q %v %v", s.key, t, v)
	if same, known := d.views[description]; known {
		return same
	}
	data, loaded := d.storages[s.key]
	if !loaded {
		data = d.file.read(s.key)
		d.storages[s.key] = data
		d.budget += maxExpansion * len(data)
	}
	if !within(v, t.Shape, len(data)/t.DType.Size()) {
		ir.Failf("a %v at offset %d with the strides %v does not lie within its storage of %d bytes", t, v.Offset, v.Strides, len(data))
	}
	d.budget -= t.Bytes()
	if d.budget < 0 {
		ir.Failf("the tensors are past the limit of %d times the size of their storages", maxExpansion)
	}
	a := ir.Array{Type: t, Data: data}
	if loaded || t.Bytes() != len(data) || !v.IsDense(t.Shape) {
		a = v.Copy(t, data)
	}
	d.views[description] = a
	return a
}

// within reports whether a view that is not empty selects from so many elements alone.
func within(v view.View, shape ir.Shape, elements int) bool {
	room := elements - 1 - v.Offset
	if len(v.Strides) != len(shape) || v.Offset < 0 || room < 0 {
		return false
	}
	for axis, stride := range v.Strides {
		steps := shape[axis] - 1
		if stride < 0 || steps > 0 && stride > room/steps {
			return false
		}
		room -= steps * stride
	}
	return true
}

func integers(tuple any) []int {
	var all []int
	for _, item := range as[*object](tuple).items {
		all = append(all, int(as[int64](item)))
	}
	return all
}

func torchType(class string) ir.DType {
	dtype, known := torchTypes[class[strings.LastIndex(class, ".")+1:]]
	if !known {
		ir.Failf("elements of type %q are not supported", class)
	}
	return dtype
}

// storage is what a pickle says of one.
type storage struct {
	class, key string
	elements   int
}

func (s storage) typ() ir.Type {
	t := ir.TypeOf(torchType(s.class), s.elements)
	wellFormed(t.Shape.Check() == nil)
	return t
}

// storageOf reads the ID ("storage", class, key, device, elements), which in the older kind
// of file also says what part of the storage is meant.
func storageOf(persistent *object) (_ storage, isStorage bool) {
	const fields = 5
	if persistent.class != persistentClass || len(persistent.args) != 1 {
		return storage{}, false
	}
	id := as[*object](persistent.args[0]).items
	if len(id) < fields || id[0] != "storage" {
		return storage{}, false
	}
	if len(id) > fields && id[fields] != nil {
		ir.Failf("it has a view of a storage, as PyTorch wrote before 0.4; load and save it with a later one")
	}
	return storage{class: as[*object](id[1]).class, key: as[string](id[2]), elements: int(as[int64](id[4]))}, true
}
