package cudnn

import (
	"fmt"
	"slices"
	"unsafe"
)

// descriptor is an object of the backend API.
type descriptor uintptr

type (
	kind      int32
	attribute int32
	valueType int32
)

var (
	backendCreate   func(kind, *descriptor) status
	backendDestroy  func(descriptor) status
	backendFinalize func(descriptor) status
	backendSet      func(d descriptor, a attribute, t valueType, count int, values unsafe.Pointer) status
	backendGet      func(d descriptor, a attribute, t valueType, room int, count *int, values unsafe.Pointer) status
	backendExecute  func(h Handle, plan, pack descriptor) status
)

var backendSymbols = map[string]any{
	"cudnnBackendCreateDescriptor": &backendCreate, "cudnnBackendDestroyDescriptor": &backendDestroy,
	"cudnnBackendSetAttribute": &backendSet, "cudnnBackendGetAttribute": &backendGet,
	"cudnnBackendFinalize": &backendFinalize, "cudnnBackendExecute": &backendExecute,
}

const (
	kindPointwise    kind = 0
	kindConvolution  kind = 1
	kindEngine       kind = 2
	kindEngineConfig kind = 3
	kindHeuristic    kind = 4
	kindPlan         kind = 5
	kindKnobChoice   kind = 7
	kindForwardOp    kind = 10
	kindFilterGradOp kind = 11
	kindDataGradOp   kind = 12
	kindPointwiseOp  kind = 13
	kindGraph        kind = 15
	kindVariantPack  kind = 16
	kindTensor       kind = 17
)

const (
	typeHandle          valueType = 0
	typeDataType        valueType = 1
	typeBool            valueType = 2
	typeInt64           valueType = 3
	typeFloat           valueType = 4
	typeDouble          valueType = 5
	typePointer         valueType = 6
	typeConvolutionMode valueType = 7
	typeHeuristicMode   valueType = 8
	typeKnob            valueType = 9
	typeNumericalNote   valueType = 11
	typePointwiseMode   valueType = 14
	typeDescriptor      valueType = 15
	typeBehaviorNote    valueType = 19
)

const (
	pointwiseMode, pointwiseMath attribute = 0, 1

	convolutionMath, convolutionMode, convolutionDilations, convolutionStrides attribute = 100, 101, 102, 103
	convolutionAfter, convolutionBefore, convolutionRank                       attribute = 104, 105, 106

	heuristicMode, heuristicGraph, heuristicResults attribute = 200, 201, 202
	configEngine, configKnobs                       attribute = 300, 302
	planHandle, planConfig, planWorkspace           attribute = 400, 401, 402
	knobType, knobValue                             attribute = 600, 601

	pointwiseOpMode, pointwiseOpX, pointwiseOpB, pointwiseOpY attribute = 750, 751, 752, 753

	graphHandle, graphOps attribute = 800, 801

	tensorAlignment, tensorDataType, tensorExtents, tensorStrides attribute = 900, 901, 902, 903
	tensorID, tensorVirtual                                       attribute = 906, 907

	packIDs, packPointers, packWorkspace attribute = 1000, 1001, 1003

	engineIndex, engineNumericalNotes, engineBehaviorNotes attribute = 1301, 1303, 1305
)

// setting is an attribute with its values.
type setting struct {
	attribute attribute
	valueType valueType
	count     int
	values    unsafe.Pointer
}

func with[T any](a attribute, t valueType, values ...T) setting {
	return setting{a, t, len(values), unsafe.Pointer(unsafe.SliceData(values))}
}

// scope owns descriptors, which may refer to one another. After a failure it
// does nothing more, so that a series of calls needs one check of err.
type scope struct {
	owned []descriptor
	err   error
}

// blank returns a descriptor for the library to fill in.
func (s *scope) blank(k kind) (d descriptor) {
	if s.err == nil {
		s.err = backendCreate(k, &d).err("cudnnBackendCreateDescriptor")
	}
	if d != 0 {
		s.owned = append(s.owned, d)
	}
	return d
}

// describe returns a finished descriptor.
func (s *scope) describe(k kind, settings ...setting) descriptor {
	d := s.blank(k)
	for _, v := range settings {
		if s.err == nil {
			s.err = backendSet(d, v.attribute, v.valueType, v.count, v.values).err(fmt.Sprint("setting cuDNN attribute ", v.attribute))
		}
	}
	if s.err == nil {
		s.err = backendFinalize(d).err(fmt.Sprint("finishing a cuDNN descriptor of kind ", k))
	}
	return d
}

// get fills room with an attribute's values, and returns those.
func get[T any](s *scope, d descriptor, a attribute, t valueType, room []T) []T {
	var count int
	if s.err == nil && len(room) > 0 {
		s.err = backendGet(d, a, t, len(room), &count, unsafe.Pointer(&room[0])).err(fmt.Sprint("reading cuDNN attribute ", a))
	}
	return room[:min(count, len(room))]
}

func getOne[T any](s *scope, d descriptor, a attribute, t valueType) T {
	room := make([]T, 1)
	get(s, d, a, t, room)
	return room[0]
}

// children returns the descriptors that an attribute holds.
func (s *scope) children(d descriptor, a attribute, k kind) []descriptor {
	var count int
	if s.err == nil {
		s.err = backendGet(d, a, typeDescriptor, 0, &count, nil).err(fmt.Sprint("counting cuDNN attribute ", a))
	}
	room := make([]descriptor, count)
	for i := range room {
		room[i] = s.blank(k)
	}
	return get(s, d, a, typeDescriptor, room)
}

func (s *scope) destroy() {
	for _, d := range slices.Backward(s.owned) {
		backendDestroy(d)
	}
	s.owned = nil
}
