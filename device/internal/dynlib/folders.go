package dynlib

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// PathVariable names the environment variable that lists folders to search
// before all others.
const PathVariable = "VOLUTE_CUDA_PATH"

// LoaderPath stands, among folders, for the system loader's own search.
const LoaderPath = ""

// Folders returns the places to search, in order: those in [PathVariable], the
// loader's path, the usual homes of the toolkit, and pip's wheels.
func Folders() []string {
	folders := slices.DeleteFunc(filepath.SplitList(os.Getenv(PathVariable)), func(s string) bool { return s == "" })
	folders = append(folders, LoaderPath)

	patterns := under([]string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), os.Getenv("CONDA_PREFIX")}, "lib64", "lib")
	patterns = append(patterns, "/usr/local/cuda/lib64", "/usr/local/cuda-*/lib64", "/opt/cuda/lib64", "/usr/lib/wsl/lib")
	patterns = append(patterns, under(pythonPrefixes(), "lib/python3*/*-packages/nvidia/*/lib")...)
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern)
		folders = append(folders, found...)
	}
	return folders
}

func pythonPrefixes() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if python, err := exec.LookPath("python3"); err == nil {
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(python)))
	}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	return append(prefixes, "/usr/local")
}

// under joins each of leaves to each root that is set.
func under(roots []string, leaves ...string) []string {
	var paths []string
	for _, root := range roots {
		for _, leaf := range leaves {
			if root != "" {
				paths = append(paths, filepath.Join(root, leaf))
			}
		}
	}
	return paths
}
