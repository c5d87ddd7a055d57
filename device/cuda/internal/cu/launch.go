package cu

import (
	"fmt"
	"reflect"
	"runtime"
	"unsafe"
)

type (
	// Module is loaded device code.
	Module uintptr
	// Function is a kernel in a module.
	Function uintptr
	// Attribute is a property of a function.
	Attribute int32
)

// The attributes of a function.
const (
	StaticShared Attribute = 1
	LocalBytes   Attribute = 3 // for each thread: spilled registers and indexed arrays
	Registers    Attribute = 4

	maxDynamicShared   Attribute = 8
	nonPortableCluster Attribute = 14
)

// The blocks in a cluster that need no special leave, and the most on any GPU.
const (
	portableCluster = 8
	largestCluster  = 16
)

// LoadModule loads machine code, or PTX that ends in a zero byte.
func LoadModule(image []byte) (Module, error) {
	var m Module
	err := cuModuleLoadData(&m, &image[0]).err("cuModuleLoadData")
	return m, err
}

// Unload frees the module.
func (m Module) Unload() error { return cuModuleUnload(m).err("cuModuleUnload") }

// Function finds a kernel, and lets it ask for all the shared memory and the
// largest clusters that the GPU has.
func (m Module) Function(name string, gpu GPU) (Function, error) {
	var f Function
	if err := cuModuleGetFunction(&f, m, name).err("cuModuleGetFunction " + name); err != nil {
		return 0, err
	}
	static, err := f.Attribute(StaticShared)
	if err == nil {
		err = cuFuncSetAttribute(f, maxDynamicShared, int32(gpu.MaxShared-static)).err("cuFuncSetAttribute")
	}
	if err == nil && gpu.MaxCluster > portableCluster {
		err = cuFuncSetAttribute(f, nonPortableCluster, 1).err("cuFuncSetAttribute")
	}
	return f, err
}

// LargestCluster returns the most blocks of a kernel, each with a multiprocessor to
// itself, that can form a cluster. It is 0 for a GPU without clusters.
func (m Module) LargestCluster(name string, gpu GPU) int {
	const threads = 256
	for size := largestCluster; size > 1 && gpu.Major >= 9; size /= 2 {
		gpu.MaxCluster = size
		f, err := m.Function(name, gpu)
		if err != nil {
			continue
		}
		l := Launch{Grid: Dim{X: size}, Block: Dim{X: threads}, Cluster: Dim{X: size}, Shared: gpu.MaxShared}
		if clusters, err := f.MaxActiveClusters(l); err == nil && clusters > 0 {
			return size
		}
	}
	return 0
}

// Attribute reads a property.
func (f Function) Attribute(a Attribute) (int, error) {
	var value int32
	err := cuFuncGetAttribute(&value, a, f).err("cuFuncGetAttribute")
	return int(value), err
}

// MaxActiveBlocks returns how many blocks of a launch one multiprocessor holds.
func (f Function) MaxActiveBlocks(l Launch) (int, error) {
	var n int32
	err := cuOccupancyMaxActiveBlocks(&n, f, int32(l.Block.Size()), l.Shared).err("cuOccupancyMaxActiveBlocksPerMultiprocessor")
	return int(n), err
}

// MaxActiveClusters returns how many clusters of a launch the whole GPU holds.
func (f Function) MaxActiveClusters(l Launch) (int, error) {
	var n int32
	err := cuOccupancyMaxActiveClusters(&n, f, l.config(0)).err("cuOccupancyMaxActiveClusters")
	return int(n), err
}

// Dim is an extent in up to three dimensions. Zero counts as one.
type Dim struct{ X, Y, Z int }

// Size returns the product of the extents.
func (d Dim) Size() int { return max(d.X, 1) * max(d.Y, 1) * max(d.Z, 1) }

func (d Dim) array() [3]uint32 {
	return [3]uint32{uint32(max(d.X, 1)), uint32(max(d.Y, 1)), uint32(max(d.Z, 1))}
}

// Launch says how to start a kernel.
type Launch struct {
	Grid, Block Dim
	Cluster     Dim // in blocks; zero for none
	Shared      int // bytes of dynamic shared memory
	// Cooperative makes all blocks resident at once, or fails.
	Cooperative bool
	// Early lets the kernel start before the one ahead of it has ended. It
	// must then execute griddepcontrol.wait before it touches global memory.
	Early bool
}

type launchAttribute struct {
	id    uint32
	_     uint32
	value [3]uint32
	_     [13]uint32
}

type launchConfig struct {
	grid, block [3]uint32
	shared      uint32
	stream      Stream
	attributes  *launchAttribute
	count       uint32
}

func (l Launch) config(s Stream) *launchConfig {
	const cooperative, clusterDimension, programmaticSerialization = 2, 4, 6
	var attributes []launchAttribute
	if l.Cooperative {
		attributes = append(attributes, launchAttribute{id: cooperative, value: [3]uint32{1}})
	}
	if l.Cluster != (Dim{}) {
		attributes = append(attributes, launchAttribute{id: clusterDimension, value: l.Cluster.array()})
	}
	if l.Early {
		attributes = append(attributes, launchAttribute{id: programmaticSerialization, value: [3]uint32{1}})
	}
	return &launchConfig{
		grid: l.Grid.array(), block: l.Block.array(), shared: uint32(l.Shared), stream: s,
		attributes: unsafe.SliceData(attributes), count: uint32(len(attributes)),
	}
}

// Launch queues a kernel. Each argument has the memory layout of its
// parameter: a [Ptr], a sized number, or an array or struct of these. A slice
// stands for a struct that holds its elements.
func (s Stream) Launch(f Function, l Launch, args ...any) error {
	pointers := make([]unsafe.Pointer, len(args))
	for i, arg := range args {
		switch v := reflect.ValueOf(arg); v.Kind() {
		case reflect.Int, reflect.Uint, reflect.Pointer, reflect.String, reflect.Invalid:
			return fmt.Errorf("kernel argument %d is a %T, which has no fixed layout", i, arg)
		case reflect.Slice:
			if v.Len() == 0 {
				return fmt.Errorf("kernel argument %d is empty", i)
			}
			pointers[i] = v.UnsafePointer()
		default:
			boxed := reflect.New(v.Type())
			boxed.Elem().Set(v)
			pointers[i] = boxed.UnsafePointer()
		}
	}
	defer runtime.KeepAlive(pointers)
	return cuLaunchKernelEx(l.config(s), f, unsafe.SliceData(pointers), 0).err("cuLaunchKernelEx")
}
