package format

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"google.golang.org/protobuf/proto"

	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// MaxSparseBytes bounds a model's sparse tensors once they are made dense.
const MaxSparseBytes = 1 << 28

// Reader decodes a model's tensors, each only once. Their memory lasts as long as the
// Reader, or an [ir.Literal] of them. It is not safe for concurrent use.
type Reader struct {
	// Folder holds the external data. It may be nil.
	Folder fs.FS

	blocks      []*hostmem.Block
	arrays      map[proto.Message]ir.Array
	external    map[string]int64 // the bytes taken from each file
	sparseBytes int
}

func (r *Reader) once(t proto.Message, read func() (ir.Array, error)) (ir.Array, error) {
	if a, ok := r.arrays[t]; ok {
		return a, nil
	}
	if r.arrays == nil {
		r.arrays, r.external = map[proto.Message]ir.Array{}, map[string]int64{}
	}
	a, err := read()
	if err == nil {
		r.arrays[t] = a
	}
	return a, err
}

var elements = [...]pb.ElementType{
	ir.Bool:     pb.ElementType_BOOL,
	ir.Int8:     pb.ElementType_INT8,
	ir.Int16:    pb.ElementType_INT16,
	ir.Int32:    pb.ElementType_INT32,
	ir.Int64:    pb.ElementType_INT64,
	ir.Uint8:    pb.ElementType_UINT8,
	ir.Uint16:   pb.ElementType_UINT16,
	ir.Uint32:   pb.ElementType_UINT32,
	ir.Uint64:   pb.ElementType_UINT64,
	ir.Float16:  pb.ElementType_FLOAT16,
	ir.BFloat16: pb.ElementType_BFLOAT16,
	ir.Float32:  pb.ElementType_FLOAT,
	ir.Float64:  pb.ElementType_DOUBLE,
}

// DType returns our name for one of ONNX's element types.
func DType(e pb.ElementType) (ir.DType, error) {
	if d := slices.Index(elements[:], e); d > 0 {
		return ir.DType(d), nil
	}
	return 0, fmt.Errorf("element type %s is not supported", strings.ToLower(e.String()))
}

// Element returns ONNX's name for one of our element types.
func Element(d ir.DType) pb.ElementType { return elements[d] }

// DecodeTensor parses a file that holds one tensor.
func DecodeTensor(data []byte) (ir.Array, error) {
	t := new(pb.Tensor)
	if err := decode(data, t); err != nil {
		return ir.Array{}, err
	}
	return new(Reader).Array(t)
}

// EncodeTensor returns a file that holds one tensor.
func EncodeTensor(name string, a ir.Array) ([]byte, error) { return proto.Marshal(Tensor(name, a)) }

// Tensor returns a as a message that shares its memory, unless that goes with a loaded model.
func Tensor(name string, a ir.Array) *pb.Tensor {
	t := &pb.Tensor{Name: name, Element: Element(a.DType), Raw: a.Data}
	if block := hostmem.BlockOf(a.Data); block != nil {
		t.Raw = slices.Clone(a.Data)
		runtime.KeepAlive(block)
	}
	for _, d := range a.Shape {
		t.Dims = append(t.Dims, int64(d))
	}
	return t
}

// TypeOf checks what a message says of a tensor.
func TypeOf(element pb.ElementType, dims []int64) (ir.Type, error) {
	d, err := DType(element)
	if err != nil {
		return ir.Type{}, err
	}
	if len(dims) > MaxRank {
		return ir.Type{}, fmt.Errorf("%d axes are past the limit of %d", len(dims), MaxRank)
	}
	shape := make(ir.Shape, len(dims))
	for i, extent := range dims {
		shape[i] = int(extent)
	}
	return ir.Type{DType: d, Shape: shape}, shape.Check()
}

// Array returns a tensor's elements, which may share its memory.
func (r *Reader) Array(t *pb.Tensor) (ir.Array, error) {
	return r.once(t, func() (ir.Array, error) { return r.read(t) })
}

func (r *Reader) read(t *pb.Tensor) (ir.Array, error) {
	if t == nil {
		return ir.Array{}, errors.New("a tensor is missing")
	}
	if t.Segment != nil {
		return ir.Array{}, errors.New("tensors in segments are not supported")
	}
	typ, err := TypeOf(t.Element, t.Dims)
	if err != nil {
		return ir.Array{}, err
	}
	var a ir.Array
	switch {
	case t.External:
		a, err = r.readExternal(typ, t.ExternalData)
	case len(t.Raw) > 0:
		a, err = fromBytes(typ, t.Raw)
	default:
		a, err = fromFields(typ, t)
	}
	if typ.DType == ir.Bool {
		for i, b := range a.Data {
			if b > 1 {
				a.Data[i] = 1
			}
		}
	}
	return a, err
}

func fromBytes(typ ir.Type, data []byte) (ir.Array, error) {
	if len(data) != typ.Bytes() {
		return ir.Array{}, fmt.Errorf("the dimensions say %v, which is %d bytes, but the data has %d", typ, typ.Bytes(), len(data))
	}
	if uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(typ.DType.Size()) == 0 {
		return ir.Array{Type: typ, Data: data}, nil
	}
	aligned, err := ir.Allocate(typ)
	if err != nil {
		return ir.Array{}, err
	}
	copy(aligned.Data, data)
	return aligned, nil
}

func fromFields(typ ir.Type, t *pb.Tensor) (ir.Array, error) {
	switch typ.DType {
	case ir.Float32:
		return fromField(typ, t.Floats)
	case ir.Float64:
		return fromField(typ, t.Doubles)
	case ir.Int64:
		return fromField(typ, t.Int64S)
	case ir.Uint32, ir.Uint64:
		return fromField(typ, t.Uint64S)
	default:
		return fromField(typ, t.Int32S)
	}
}

// fromField keeps the low bytes of each value, which may be wider than an
// element.
func fromField[T ir.Element](typ ir.Type, values []T) (ir.Array, error) {
	if len(values) != typ.Shape.Size() {
		return ir.Array{}, fmt.Errorf("the dimensions say %v, which is %d elements, but the data has %d", typ, typ.Shape.Size(), len(values))
	}
	wide := ir.AsBytes(values)
	if len(wide) == typ.Bytes() {
		return ir.Array{Type: typ, Data: wide}, nil
	}
	a, err := ir.Allocate(typ)
	if err != nil {
		return ir.Array{}, err
	}
	size := typ.DType.Size()
	step := len(wide) / len(values)
	for i := range values {
		copy(a.Data[i*size:][:size], wide[i*step:])
	}
	return a, nil
}

// Dense returns a sparse tensor with its zeros filled in.
func (r *Reader) Dense(t *pb.SparseTensor) (ir.Array, error) {
	return r.once(t, func() (ir.Array, error) { return r.readSparse(t) })
}

func (r *Reader) readSparse(t *pb.SparseTensor) (ir.Array, error) {
	values, err := r.read(t.GetValues())
	if err != nil {
		return ir.Array{}, err
	}
	indices, err := r.read(t.Indices)
	if err != nil {
		return ir.Array{}, err
	}
	typ, err := TypeOf(t.Values.Element, t.Dims)
	if err != nil {
		return ir.Array{}, err
	}
	if r.sparseBytes += typ.Bytes(); r.sparseBytes > MaxSparseBytes {
		return ir.Array{}, fmt.Errorf("with %v the sparse tensors are past the limit of %d bytes", typ, MaxSparseBytes)
	}
	count, extents := values.Shape.Size(), typ.Shape
	if indices.Rank() == 1 {
		extents = ir.Shape{typ.Shape.Size()}
	}
	if indices.Shape.Size() != count*len(extents) {
		return ir.Array{}, fmt.Errorf("indices %v do not locate %d values in %v", indices.Shape, count, typ)
	}
	a, err := ir.Allocate(typ)
	if err != nil {
		return ir.Array{}, err
	}
	size := typ.DType.Size()
	for i := range count {
		at := 0
		for axis, extent := range extents {
			index := int(indices.Int(i*len(extents) + axis))
			if index < 0 || index >= extent {
				return ir.Array{}, fmt.Errorf("index %d is outside %v", index, typ)
			}
			at = at*extent + index
		}
		copy(a.Data[at*size:][:size], values.Data[i*size:])
	}
	return a, nil
}
