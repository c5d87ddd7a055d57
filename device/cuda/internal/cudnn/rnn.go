package cudnn

import (
	"errors"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/ir"
)

// rnnObject is a descriptor of the RNN interface, which predates the backend's.
type rnnObject uintptr

var (
	createRNN, createRNNData, createTensor    func(*rnnObject) status
	destroyRNN, destroyRNNData, destroyTensor func(rnnObject) status

	setRNN func(rnn rnnObject, algorithm RNNAlgorithm, cell RNNCell, bias, direction, input, data, precision, math,
		inputSize, hidden, projection, layers int32, dropout rnnObject, flags uint32) status
	buildRNNDynamic func(h Handle, rnn rnnObject, batch int32) status
	setRNNData      func(data rnnObject, dtype, layout, steps, batch, width int32, lengths *int32, fill uintptr) status
	setTensorNd     func(tensor rnnObject, dtype, rank int32, extents, strides *int32) status

	getRNNWeightSpace func(h Handle, rnn rnnObject, size *int) status
	getRNNTempSpaces  func(h Handle, rnn rnnObject, mode int32, x rnnObject, workspace, reserve *int) status
	getRNNWeight      func(h Handle, rnn rnnObject, pass int32, size int, space cu.Ptr, id int32,
		matrixDesc rnnObject, matrix *cu.Ptr, biasDesc rnnObject, bias *cu.Ptr) status

	rnnForward func(h Handle, rnn rnnObject, mode int32, lengths cu.Ptr, xDesc rnnObject, x cu.Ptr, yDesc rnnObject, y cu.Ptr,
		hDesc rnnObject, hx, hy cu.Ptr, cDesc rnnObject, cx, cy cu.Ptr,
		weightSize int, weights cu.Ptr, workSize int, work cu.Ptr, reserveSize int, reserve cu.Ptr) status
	rnnBackwardData func(h Handle, rnn rnnObject, lengths cu.Ptr, yDesc rnnObject, y, dy cu.Ptr, xDesc rnnObject, dx cu.Ptr,
		hDesc rnnObject, hx, dhy, dhx cu.Ptr, cDesc rnnObject, cx, dcy, dcx cu.Ptr,
		weightSize int, weights cu.Ptr, workSize int, work cu.Ptr, reserveSize int, reserve cu.Ptr) status
	rnnBackwardWeights func(h Handle, rnn rnnObject, mode int32, lengths cu.Ptr, xDesc rnnObject, x cu.Ptr,
		hDesc rnnObject, hx cu.Ptr, yDesc rnnObject, y cu.Ptr,
		weightSize int, dWeights cu.Ptr, workSize int, work cu.Ptr, reserveSize int, reserve cu.Ptr) status
)

var rnnSymbols = map[string]any{
	"cudnnCreateRNNDescriptor": &createRNN, "cudnnDestroyRNNDescriptor": &destroyRNN,
	"cudnnCreateRNNDataDescriptor": &createRNNData, "cudnnDestroyRNNDataDescriptor": &destroyRNNData,
	"cudnnCreateTensorDescriptor": &createTensor, "cudnnDestroyTensorDescriptor": &destroyTensor,
	"cudnnSetRNNDescriptor_v8": &setRNN, "cudnnBuildRNNDynamic": &buildRNNDynamic,
	"cudnnSetRNNDataDescriptor": &setRNNData, "cudnnSetTensorNdDescriptor": &setTensorNd,
	"cudnnGetRNNWeightSpaceSize": &getRNNWeightSpace, "cudnnGetRNNTempSpaceSizes": &getRNNTempSpaces,
	"cudnnGetRNNWeightParams": &getRNNWeight, "cudnnRNNForward": &rnnForward,
	"cudnnRNNBackwardData_v8": &rnnBackwardData, "cudnnRNNBackwardWeights_v8": &rnnBackwardWeights,
}

// MaxRNNSteps is the longest sequence that the library takes.
const MaxRNNSteps = 65535

// RNNAlgorithm is one of the library's ways to run a recurrent stack.
type RNNAlgorithm int32

// The algorithms.
const (
	Standard RNNAlgorithm = iota
	PersistStatic
	PersistDynamic // compiled for one batch size
	PersistSmallHidden
)

func (a RNNAlgorithm) String() string {
	return [...]string{"standard", "persist-static", "persist-dynamic", "persist-small-h"}[a]
}

// RNNCell is one of the library's cells. Its GRU resets after the product.
type RNNCell int32

// The cells.
const (
	ReLUCell RNNCell = iota
	TanhCell
	LSTMCell
	GRUCell
)

func (c RNNCell) gates() int { return [...]int{1, 1, 4, 3}[c] }

// RNNConfig is all that a descriptor depends on, so equal configurations can
// share one. Every gate has both biases.
type RNNConfig struct {
	Algorithm     RNNAlgorithm
	Cell          RNNCell
	DType         ir.DType
	TF32          bool
	Directions    int
	Layers        int
	Input, Hidden int
	Width         int  // of h, which is Hidden unless it is projected
	SkipInput     bool // the first layer has no input weights
	Batch         int  // for PersistDynamic alone
}

// RNN describes a recurrent stack, for sequences of any length.
type RNN struct {
	config RNNConfig
	object rnnObject
}

// NewRNN returns a descriptor. Only [PersistDynamic] uses the handle, and takes
// seconds.
func NewRNN(h Handle, c RNNConfig) (*RNN, error) {
	const doubleBias, defaultMath, tensorMath, exactMath = 2, 0, 1, 3
	math, input := int32(exactMath), int32(0)
	if c.DType.IsHalf() {
		math = tensorMath
	} else if c.TF32 {
		math = defaultMath
	}
	if c.SkipInput {
		input = 1
	}
	r := &RNN{config: c}
	if err := createRNN(&r.object).err("cudnnCreateRNNDescriptor"); err != nil {
		return nil, err
	}
	err := setRNN(r.object, c.Algorithm, c.Cell, doubleBias, int32(c.Directions-1), input, dataTypes[c.DType], dataTypes[ir.Float32], math,
		int32(c.Input), int32(c.Hidden), int32(c.Width), int32(c.Layers), 0, 0).err("cudnnSetRNNDescriptor_v8")
	if err == nil && c.Algorithm == PersistDynamic {
		err = buildRNNDynamic(h, r.object, int32(c.Batch)).err("cudnnBuildRNNDynamic")
	}
	if err != nil {
		r.Destroy()
		return nil, err
	}
	return r, nil
}

// Destroy frees the descriptor.
func (r *RNN) Destroy() { destroyRNN(r.object) }

// WeightPart says where one gate's block of a weight lies in the library's
// weight space.
type WeightPart struct {
	Pass   int
	Weight ir.Weight
	Gate   int
	Offset int // in bytes
}

// WeightSpace returns the bytes of the weight space, and its parts.
func (r *RNN) WeightSpace(h Handle) (size int, parts []WeightPart, err error) {
	const base cu.Ptr = 1 << 32 // the library only adds to it
	if err := getRNNWeightSpace(h, r.object, &size).err("cudnnGetRNNWeightSpaceSize"); err != nil {
		return 0, nil, err
	}
	var shape rnnObject // which the library insists on filling in
	if err := createTensor(&shape).err("cudnnCreateTensorDescriptor"); err != nil {
		return 0, nil, err
	}
	defer destroyTensor(shape)
	gates := r.config.Cell.gates()
	kinds := [][2]ir.Weight{{ir.InputWeights, ir.InputBias}, {ir.RecurrentWeights, ir.RecurrentBias}, {ir.ProjectionWeights}}
	ids := 2 * gates
	if r.config.Width != r.config.Hidden {
		ids++
	}
	for pass := range r.config.Layers * r.config.Directions {
		for id := range ids {
			var found [2]cu.Ptr
			s := getRNNWeight(h, r.object, int32(pass), size, base, int32(id), shape, &found[0], shape, &found[1])
			if err := s.err("cudnnGetRNNWeightParams"); err != nil {
				return 0, nil, err
			}
			for i, address := range found {
				if address != 0 {
					parts = append(parts, WeightPart{pass, kinds[id/gates][i], id % gates, int(address - base)})
				}
			}
		}
	}
	return size, parts, nil
}

// RNNCall is a stack with the shape of its input, whose rows are all full. A
// captured call would go on using the lengths that it was captured with.
type RNNCall struct {
	// The bytes that the calls need. They are set by Measure.
	WeightBytes, WorkspaceBytes, ReserveBytes int

	rnn        *RNN
	mode       int32
	x, y, h, c rnnObject
}

// NewCall describes the input. The caller destroys the call before the stack.
func (r *RNN) NewCall(steps, batch int, train bool) (*RNNCall, error) {
	config, c := r.config, &RNNCall{rnn: r}
	if train {
		c.mode = 1
	}
	dtype, lengths := dataTypes[config.DType], slices.Repeat([]int32{int32(steps)}, batch)
	sequence := func(o *rnnObject, width int) error {
		const packed = 1 // which, with full rows, is [steps, batch, width]
		if err := createRNNData(o).err("cudnnCreateRNNDataDescriptor"); err != nil {
			return err
		}
		return setRNNData(*o, dtype, packed, int32(steps), int32(batch), int32(width), &lengths[0], 0).err("cudnnSetRNNDataDescriptor")
	}
	state := func(o *rnnObject, width int) error {
		if err := createTensor(o).err("cudnnCreateTensorDescriptor"); err != nil {
			return err
		}
		extents := []int32{int32(config.Layers * config.Directions), int32(batch), int32(width)}
		return setTensorNd(*o, dtype, 3, &extents[0], &[]int32{int32(batch * width), int32(width), 1}[0]).err("cudnnSetTensorNdDescriptor")
	}
	err := errors.Join(sequence(&c.x, config.Input), sequence(&c.y, config.Directions*config.Width),
		state(&c.h, config.Width), state(&c.c, config.Hidden))
	if err != nil {
		c.Destroy()
		return nil, err
	}
	return c, nil
}

// Destroy frees the call's descriptors.
func (c *RNNCall) Destroy() {
	destroyRNNData(c.x)
	destroyRNNData(c.y)
	destroyTensor(c.h)
	destroyTensor(c.c)
}

// Measure asks for the call's sizes, and returns the parts of its weight space.
func (c *RNNCall) Measure(h Handle) (parts []WeightPart, err error) {
	if err := getRNNTempSpaces(h, c.rnn.object, c.mode, c.x, &c.WorkspaceBytes, &c.ReserveBytes).err("cudnnGetRNNTempSpaceSizes"); err != nil {
		return nil, err
	}
	c.WeightBytes, parts, err = c.rnn.WeightSpace(h)
	return parts, err
}

// RNNTensors are a stack's operands and results, or their gradients. Absent
// states are zero.
type RNNTensors struct{ X, Y, FirstH, LastH, FirstC, LastC, Weights cu.Ptr }

// Forward queues the stack.
func (c *RNNCall) Forward(h Handle, m RNNTensors, workspace, reserve cu.Ptr) error {
	return rnnForward(h, c.rnn.object, c.mode, 0, c.x, m.X, c.y, m.Y, c.h, m.FirstH, m.LastH, c.c, m.FirstC, m.LastC,
		c.WeightBytes, m.Weights, c.WorkspaceBytes, workspace, c.ReserveBytes, reserve).err("cudnnRNNForward")
}

// Backward queues the gradient. It needs room for d.X, adds to d.Weights and
// spoils the reserve.
func (c *RNNCall) Backward(h Handle, m, d RNNTensors, workspace, reserve cu.Ptr) error {
	const add = 0
	err := rnnBackwardData(h, c.rnn.object, 0, c.y, m.Y, d.Y, c.x, d.X, c.h, m.FirstH, d.LastH, d.FirstH, c.c, m.FirstC, d.LastC, d.FirstC,
		c.WeightBytes, m.Weights, c.WorkspaceBytes, workspace, c.ReserveBytes, reserve).err("cudnnRNNBackwardData_v8")
	if err != nil {
		return err
	}
	return rnnBackwardWeights(h, c.rnn.object, add, 0, c.x, m.X, c.h, m.FirstH, c.y, m.Y,
		c.WeightBytes, d.Weights, c.WorkspaceBytes, workspace, c.ReserveBytes, reserve).err("cudnnRNNBackwardWeights_v8")
}
