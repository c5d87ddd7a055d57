// Package nvrtc compiles CUDA C at run time. It needs no GPU.
package nvrtc

import (
	"fmt"
	"runtime"
	"strings"
	"sync"

	"github.com/volute-ml/volute/device/internal/dynlib"
)

type (
	status  int32
	program uintptr
)

var (
	nvrtcVersion              func(major, minor *int32) status
	nvrtcGetErrorString       func(status) string
	nvrtcGetNumSupportedArchs func(*int32) status
	nvrtcGetSupportedArchs    func(*int32) status
	nvrtcCreateProgram        func(p *program, source, name string, headers int32, texts, names uintptr) status
	nvrtcDestroyProgram       func(*program) status
	nvrtcCompileProgram       func(p program, count int32, options **byte) status

	log, cubin, ptx output
)

// output is a pair of functions that fetch one product of a compilation.
type output struct {
	size func(program, *int) status
	get  func(program, *byte) status
}

var symbols = map[string]any{
	"nvrtcVersion": &nvrtcVersion, "nvrtcGetErrorString": &nvrtcGetErrorString,
	"nvrtcGetNumSupportedArchs": &nvrtcGetNumSupportedArchs, "nvrtcGetSupportedArchs": &nvrtcGetSupportedArchs,
	"nvrtcCreateProgram": &nvrtcCreateProgram, "nvrtcDestroyProgram": &nvrtcDestroyProgram,
	"nvrtcCompileProgram":    &nvrtcCompileProgram,
	"nvrtcGetProgramLogSize": &log.size, "nvrtcGetProgramLog": &log.get,
	"nvrtcGetCUBINSize": &cubin.size, "nvrtcGetCUBIN": &cubin.get,
	"nvrtcGetPTXSize": &ptx.size, "nvrtcGetPTX": &ptx.get,
}

var loaded struct {
	sync.Mutex
	info  dynlib.Info
	archs []int32 // ascending
}

// Load loads the library for a major version of CUDA. The first success serves
// the whole process.
func Load(cuda int) (dynlib.Info, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.archs != nil {
		return loaded.info, nil
	}
	lib, err := dynlib.Open(dynlib.Spec{
		Title: "NVRTC", Names: []string{fmt.Sprintf("libnvrtc.so.%d", cuda)},
		Companions: []string{fmt.Sprintf("libnvrtc-builtins.so.%d.*", cuda)},
		Advice:     dynlib.Advice("nvidia-cuda-nvrtc", cuda),
	})
	if err == nil {
		err = lib.Bind(symbols)
	}
	if err != nil {
		return dynlib.Info{}, err
	}
	var count int32
	nvrtcGetNumSupportedArchs(&count)
	loaded.archs = make([]int32, max(count, 1))
	nvrtcGetSupportedArchs(&loaded.archs[0])
	loaded.info = dynlib.Info{Title: "NVRTC", Version: fmt.Sprintf("%d.%d", Version()/1000, Version()%1000/10), Path: lib.Path}
	warmUp()
	return loaded.info, nil
}

// warmUp makes the first compilation, which in NVRTC 12 and 13.0 takes over the signals. Left for
// later, that could be one of cuDNN's, or come when there is work to lose.
func warmUp() {
	defer dynlib.KeepSignals()()
	_, _ = compile("", "empty", Target{arch: fmt.Sprint("compute_", loaded.archs[0])})
}

// Version returns that of the loaded library, such as 12080 for 12.8.
func Version() int {
	var major, minor int32
	nvrtcVersion(&major, &minor)
	return int(1000*major + 10*minor)
}

func compile(source, name string, target Target) ([]byte, error) {
	var p program
	if s := nvrtcCreateProgram(&p, source, name+".cu", 0, 0, 0); s != 0 {
		return nil, fmt.Errorf("nvrtcCreateProgram: %s", nvrtcGetErrorString(s))
	}
	defer nvrtcDestroyProgram(&p)
	flags := append(target.flags(), "--std=c++17", "--device-as-default-execution-space", "--disable-warnings")
	if Version() >= 13000 {
		flags = append(flags, "--no-cache") // or the driver keeps a second copy
	}
	var options []*byte
	for _, flag := range flags {
		options = append(options, &[]byte(flag + "\x00")[0])
	}
	defer runtime.KeepAlive(options)
	if s := nvrtcCompileProgram(p, int32(len(options)), &options[0]); s != 0 {
		text, _ := log.fetch(p)
		return nil, fmt.Errorf("compiling %s for %v: %s: %s", name, target, nvrtcGetErrorString(s), strings.TrimRight(string(text), "\x00\n"))
	}
	if strings.HasPrefix(target.arch, "compute") {
		return ptx.fetch(p)
	}
	return cubin.fetch(p)
}

func (o output) fetch(p program) ([]byte, error) {
	var size int
	s := o.size(p, &size)
	data := make([]byte, max(size, 1))
	if s == 0 {
		s = o.get(p, &data[0])
	}
	if s != 0 {
		return nil, fmt.Errorf("reading NVRTC's output: %s", nvrtcGetErrorString(s))
	}
	return data, nil
}
