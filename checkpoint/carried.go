package checkpoint

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/runtime/variables"
)

// markCarried lists the tensors that are state carried from batch to batch, which a
// model may do without.
func (f *File) markCarried(named map[string]*variables.Parameter) {
	names := []string{}
	for name, p := range named {
		if p.Traits().Carried {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	list, _ := json.Marshal(names) // strings cannot fail
	f.Metadata[carriedKey] = string(list)
}

// carried returns what markCarried listed. The first files of format 1 have no list,
// and there a Memory is known by its names and its rank.
func (f *File) carried() (names []string) {
	if list, marked := f.Metadata[carriedKey]; marked {
		_ = json.Unmarshal([]byte(list), &names) // an unreadable list excuses no tensor
		return names
	}
	if f.Metadata[versionKey] == "" {
		return nil
	}
	const stateRank = 3
	for name, t := range f.Tensors {
		last := name[strings.LastIndex(name, ".")+1:]
		if (last == "hidden" || last == "cell") && t != nil && t.Dims() == stateRank {
			names = append(names, name)
		}
	}
	return names
}
