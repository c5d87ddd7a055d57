package checkpoint

import (
	"maps"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/runtime/variables"
)

// respell undoes what torch.compile and the newer form of weight norm do to names.
var respell = strings.NewReplacer(
	"_orig_mod.", "",
	"parametrizations.weight.original0", "weight_g",
	"parametrizations.weight.original1", "weight_v",
)

// wrapperPrefix is what DataParallel and DistributedDataParallel put before each name.
const wrapperPrefix = "module."

// unwrapped returns the file with its tensors under the model's names, where PyTorch's
// wrappers have changed those. No tensor takes the place of another.
func (f *File) unwrapped(named map[string]*variables.Parameter) *File {
	renamed := make(map[string]*tensor.Dense, len(f.Tensors))
	maps.Copy(renamed, f.Tensors)
	for _, name := range slices.Sorted(maps.Keys(f.Tensors)) {
		own := respell.Replace(name)
		for named[own] == nil && strings.HasPrefix(own, wrapperPrefix) {
			own = strings.TrimPrefix(own, wrapperPrefix)
		}
		_, taken := renamed[own]
		if named[name] == nil && named[own] != nil && !taken {
			renamed[own] = renamed[name]
			delete(renamed, name)
		}
	}
	return &File{Tensors: renamed, Metadata: f.Metadata}
}
