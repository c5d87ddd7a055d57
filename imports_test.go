package volute_test

import (
	"go/build"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/volute-ml/volute/"

// levels lists every package, from the top down. A package may import only from
// the lines below its own. Give a new package the lowest line that it can have.
var levels = [][]string{
	// Test helpers stand above all, so that no product code can use them.
	{"internal/testing/modeltest", "internal/testing/onnxtest"},
	{"internal/testing/testdevice", "internal/testing/torchtest"},
	{"internal/testing/conformance", "internal/testing/fakedevice"},
	{"internal/testing/reference", "internal/testing/cells"},

	// Programs
	{
		"cmd/volute",
		"examples/cnn",
		"examples/finetune",
		"examples/seq2seq",
		"examples/speech",
		"examples/lstm",
		"examples/service",
		"examples/stream",
	},
	{"bench"},

	// Training and models
	{"train", "onnx", "device/gorgoniacu", "data/audio", "data/images"},
	{"nn", "checkpoint", "data", "decode", "distributed"},
	{"ops/conv", "ops/signal", "ops/rnn"},
	{"ops", "serve"},
	{"graph", "internal/inspect"},

	// The runtime
	{"internal/runtime/engine"},
	{"device"},
	{"internal/runtime/devices", "internal/runtime/variables", "internal/runtime/origin"},

	// The compiler
	{"internal/compiler/tuner"},
	{"autotune", "internal/compiler/kernelbench"},
	{"internal/compiler/pass"},
	{"internal/compiler/lower", "internal/compiler/arena"},

	// The CPU
	{"device/cpu"},
	{"device/cpu/internal/attention", "device/cpu/internal/conv", "device/cpu/internal/fused", "device/cpu/internal/rnn"},
	{"device/cpu/internal/nest"},
	{"device/cpu/internal/gemm", "device/cpu/internal/vec"},
	{"device/cpu/internal/micro"},
	{"device/cpu/internal/isa", "device/cpu/internal/workers"},

	// NVIDIA's GPUs
	{"device/cuda"},
	{"device/cuda/internal/cublas", "device/cuda/internal/cudnn", "device/cuda/internal/nccl"},
	{"device/cuda/internal/cu", "device/cuda/internal/nvrtc", "device/cuda/internal/rnn"},

	// OpenCL
	{"device/opencl"},
	{"device/opencl/internal/cl", "device/opencl/internal/stepwise", "device/opencl/internal/sweep"},

	// What the GPUs share
	{"device/internal/fusion", "device/internal/plain"},
	{"device/internal/csource", "device/internal/dynlib", "device/internal/kernelcache", "device/internal/meter"},

	{"device/driver", "internal/runtime/refcache"},

	// Ranks
	{"internal/dist/ranks"},
	{"internal/dist/mpi"},
	{"internal/dist/launch"},

	// The front ends, which know no device and no runtime
	{"onnx/internal/export", "onnx/internal/flow"},
	{"onnx/internal/operator", "onnx/internal/fold", "onnx/internal/formula", "onnx/internal/literal"},
	{"onnx/internal/format"},
	{"onnx/internal/pb"},
	{"internal/gorgonia/nodes"},
	{"internal/gorgonia/stockops"},
	{"internal/gorgonia/tensors"},

	// Files
	{"internal/files/diskcache", "internal/files/npy"},
	{"internal/files/atomicfile", "internal/files/printable", "data/internal/files"},

	// The IR
	{"internal/ir/attention", "internal/ir/shuffle", "internal/ir/quantize", "internal/ir/cell"},
	{"internal/ir/grad", "internal/ir/padding", "internal/ir/batch"},
	{"internal/ir/decompose"},
	{"internal/ir/compose"},
	{"internal/ir/view"},
	{"internal/ir"},

	{"internal/hostmem", "internal/intmath"},
}

// strangers lists folders that must not import others, though they stand above them.
var strangers = []struct{ from, to, except []string }{
	{ // Programs show what the public API can do.
		from:   []string{"cmd", "examples", "bench"},
		to:     []string{"internal"},
		except: []string{"internal/files/printable"},
	},
	{ // Behind the front ends there is only the IR.
		from: []string{
			"internal/runtime",
			"internal/compiler",
			"internal/dist",
			"autotune",
			"device/cpu",
			"device/cuda",
			"device/opencl",
			"device/internal",
			"device/driver",
		},
		to: []string{"internal/gorgonia"},
	},
	{ // Only package device knows which devices there are.
		from: []string{"internal/runtime", "internal/compiler", "autotune", "graph", "ops", "nn", "train", "onnx"},
		to:   []string{"device/cpu", "device/cuda", "device/opencl"},
	},
	{from: []string{"device/cpu"}, to: []string{"device/cuda", "device/opencl"}},
	{from: []string{"device/cuda"}, to: []string{"device/opencl"}},
}

// levelOf returns a package's line in levels, or -1.
func levelOf(pkg string) int {
	return slices.IndexFunc(levels, func(level []string) bool { return slices.Contains(level, pkg) })
}

// under reports whether a package is one of the folders, or lies in one.
func under(pkg string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// imports returns what each package of the module imports from it, but for tests.
func imports(t *testing.T) map[string][]string {
	context := build.Default
	context.BuildTags = []string{"gorgoniacu"}
	context.CgoEnabled = true
	all := map[string][]string{}
	require.NoError(t, filepath.WalkDir(".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		_, err = os.Stat(filepath.Join(dir, "go.mod"))
		if err == nil || entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		pkg, _ := context.ImportDir(dir, 0) // a folder without Go files is no package
		if len(pkg.GoFiles) == 0 {
			return nil
		}
		var ours []string
		for _, path := range pkg.Imports {
			if name, found := strings.CutPrefix(path, module); found {
				ours = append(ours, name)
			}
		}
		all[filepath.ToSlash(dir)] = ours
		return nil
	}))
	require.Contains(t, all["ops"], "graph")
	return all
}

func TestEveryPackageHasOneLevel(t *testing.T) {
	var packages []string
	for pkg := range imports(t) {
		packages = append(packages, pkg)
	}
	assert.ElementsMatch(t, packages, slices.Concat(levels...))
}

func TestImportsPointDownwards(t *testing.T) {
	for pkg, imported := range imports(t) {
		for _, name := range imported {
			assert.Less(t, levelOf(pkg), levelOf(name), "%s imports %s", pkg, name)
		}
	}
}

func TestStrangersStayApart(t *testing.T) {
	for pkg, imported := range imports(t) {
		for _, name := range imported {
			for _, rule := range strangers {
				forbidden := under(pkg, rule.from) && under(name, rule.to) && !under(name, rule.except)
				assert.False(t, forbidden, "%s imports %s", pkg, name)
			}
		}
	}
}
