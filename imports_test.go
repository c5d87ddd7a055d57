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

// layers lists the packages from the top down. A package belongs to the longest
// entry that it is or lies under, and may import from its own layer and those below.
var layers = [][]string{
	{"examples", "cmd", "bench"},
	{"train", "onnx", "data", "device/gorgoniacu"},
	{"nn", "checkpoint", "distributed", "internal/testing/modeltest", "internal/testing/onnxtest"},
	{"ops"},
	{"graph"},
	{"internal", "internal/ir/compose", "internal/ir/grad"},
	{"device"},
	{"device/cpu", "device/cuda", "autotune", "internal/compiler/kernelbench"},
	{"device/driver"},
	{"internal/dist"},
	{"internal/ir"},
	{"internal/files/diskcache", "internal/files/printable"},
}

func layerOf(pkg string) (layer int) {
	longest := ""
	for i, entries := range layers {
		for _, entry := range entries {
			if strings.HasPrefix(pkg+"/", entry+"/") && len(entry) > len(longest) {
				layer, longest = i, entry
			}
		}
	}
	return layer
}

// imports returns what each package of the module imports from it, but for tests.
func imports(t *testing.T) map[string][]string {
	context := build.Default
	context.BuildTags, context.CgoEnabled = []string{"gorgoniacu"}, true
	all := map[string][]string{}
	require.NoError(t, filepath.WalkDir(".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil || strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		pkg, _ := context.ImportDir(dir, 0) // a folder without Go files imports nothing
		for _, path := range pkg.Imports {
			if name, ours := strings.CutPrefix(path, module); ours {
				all[filepath.ToSlash(dir)] = append(all[filepath.ToSlash(dir)], name)
			}
		}
		return nil
	}))
	require.Contains(t, all["ops"], "graph")
	return all
}

func TestImportsPointDownwards(t *testing.T) {
	for pkg, imported := range imports(t) {
		for _, name := range imported {
			assert.LessOrEqual(t, layerOf(pkg), layerOf(name), "%s imports %s", pkg, name)
		}
	}
}

func TestProgramsUseThePublicAPIAlone(t *testing.T) {
	for pkg, imported := range imports(t) {
		if layerOf(pkg) == 0 {
			assert.Empty(t, slices.DeleteFunc(imported, func(name string) bool {
				return !strings.HasPrefix(name, "internal/") || pkg == "cmd/volute" && name == "internal/files/printable"
			}), pkg)
		}
	}
}
